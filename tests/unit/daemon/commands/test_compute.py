import pytest
import torch

from offnominal.daemon.cli import app


class ProbeError(Exception):
    pass


@pytest.mark.parametrize(
    ("command_line", "first_call"),
    [
        ("train a.csv --out m", "commands.offline.prepare_output_file"),
        ("train-classifier m --out c", "commands.offline.prepare_output_file"),
        ("backtest m a.csv --out o", "engines.model_file.load_model"),
        ("compare m m a.csv", "tables.Table"),
        ("inspect a.npy --out o", "ultrasonics.file_inspection.inspect_file"),
        ("demo", "demo.runner.run_demo"),
    ],
)
def test_command_runs_with_deterministic_kernels(monkeypatch, command_line, first_call):
    def raise_probe_error(*arguments, **options):
        raise ProbeError(f"deterministic={torch.backends.cudnn.deterministic}")

    monkeypatch.setattr(f"offnominal.daemon.{first_call}", raise_probe_error)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    with pytest.raises(ProbeError, match="deterministic=True"):
        app(command_line.split(), standalone_mode=False)
