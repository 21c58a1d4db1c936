"""After the warm-up, real input compiles nothing. It runs in a new process, where no kernel is loaded yet."""

import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch
from numba.core.dispatcher import Dispatcher

from offnominal.agents.catalogue.handler import CatalogueHandler
from offnominal.agents.engines.drift import ModelDriftDetector
from offnominal.agents.engines.field_parser import TimeOptions
from offnominal.agents.engines.handler import FrameHandler
from offnominal.agents.json_codec import encode_json
from offnominal.agents.topics import Topic
from offnominal.agents.ultrasonics.handler import ScanHandler
from offnominal.daemon.demo import engines, tube
from offnominal.daemon.engines.model_file import load_model
from offnominal.daemon.warm_up import warm_up_inspections, warm_up_model
from tests.support.daemon_process import FORK_SERVER
from tests.support.deliveries import simulate_mixed_deliveries
from tests.support.factories import Record, build_records
from tests.support.flights import EGT, FUEL, LEVER, START, create_handler


def list_compiled_signatures():
    modules = [module for name, module in sys.modules.items() if name.startswith("offnominal.")]
    kernels = {value for module in modules for value in vars(module).values() if isinstance(value, Dispatcher)}
    return {f"{kernel.__name__}{signature}" for kernel in kernels for signature in kernel.signatures}


def process_real_input(model):
    """Two fault types, a stuck sensor, missing values, disorder and a tube, in batches of one record and of many."""
    faults = {f"known-{index}": engines.Fault(name, 300, 500) for index, name in enumerate([*engines.FAULTS] * 2)}
    frames = engines.simulate_fleet([*faults, "stuck"], START, 700, 1, faults)
    frames.values[1004::5, EGT] = 2000
    frames.values[2000:2100, FUEL] = np.nan
    frames.values[3000:3100, LEVER] = np.nan
    records = build_records(frames, engines.COLUMNS)
    records[500:600] = reversed(records[500:600])
    records += records[:300]
    handler = FrameHandler(model, ModelDriftDetector(), time_options=TimeOptions("Europe/Paris"))
    output = handler.handle(records[:1]) + handler.handle(records[1:2500])
    output += create_handler(model, handler.snapshot().chunks).handle(records[2500:])
    create_handler(model).handle(build_records(simulate_mixed_deliveries(), engines.COLUMNS))
    episodes = [Record(encode_json(record.value)) for record in output.records if record.topic == Topic.EPISODES]
    assert CatalogueHandler(model).handle(episodes).records
    scan, _ = tube.simulate_scan("tube", 12, [tube.Notch(4, 100, 5, 10, 180)], 0, seed=0)
    assert ScanHandler(torch.device("cpu")).handle([Record(block.to_bytes()) for block in scan.blocks()]).records


def find_late_compilations(model_path):
    model = load_model(model_path)
    assert not list_compiled_signatures()
    warm_up_model(model, None)
    warm_up_inspections()
    warmed_up = list_compiled_signatures()
    process_real_input(model)
    return sorted(list_compiled_signatures() - warmed_up)


def test_real_input_compiles_nothing_after_the_warm_up(model_path):
    with ProcessPoolExecutor(1, FORK_SERVER) as executor:
        assert executor.submit(find_late_compilations, model_path).result() == []
