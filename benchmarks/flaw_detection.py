"""The probability of detection (POD) of notches and frets by their depth, in the simulator's `field` scenario.

python -m benchmarks.flaw_detection [SEED...]

a90/95 is the depth that is detected with a probability of 90%, at 95% confidence. It comes from a hit/miss analysis:
a logistic regression on the logarithm of the depth, and a one-sided profile-likelihood bound. That model needs a
probability that rises with the depth. The edges of a very shallow flaw can weaken the echo and raise an `unsized`
alert, so alerts are fitted from `MIN_ALERT_DEPTH_UM`, and counted separately below it.
"""

import sys
from dataclasses import replace

import numpy as np
from scipy.special import log_expit, logit
from scipy.stats import chi2

from benchmarks import reference
from benchmarks.tubes import inspect_ascans
from offnominal.models.compute import limit_to_one_thread

ROW_AXIAL_MM = (3, 9, 15)
FLAWS_PER_ROW = 24
LINE_COUNT = 90
DEPTH_RANGES_UM = ((8, 160), (80, 120))
"""Half of the depths are log-uniform in each range, which resolves both the detection and the reporting limit."""
FLAW_SHAPES = {"notch": ("flat", (1.0, 3.0), (0.3, 2.0)), "fret": ("dish", (2.0, 4.0), (2.0, 6.0))}
"""The profile, and the ranges of the length and the width in millimetres."""
ALERTING = {"reportable", "borderline", "unsized"}
MIN_ALERT_DEPTH_UM = 50
CRITERIA = {
    "Listed as an indication": ({*ALERTING, "below_limit"}, 0),
    "Raises an alert": (ALERTING, MIN_ALERT_DEPTH_UM),
}
"""The classifications that are a hit, and the least depth that is a trial."""
CANDIDATE_DEPTHS_UM = np.arange(5, 300, 0.25)
CANDIDATE_SLOPES = np.geomspace(0.5, 1000, 100)


def generate_flaws(simulator, seed):
    rng = np.random.default_rng(seed)
    flaws = []
    for axial_mm in ROW_AXIAL_MM:
        for slot in range(FLAWS_PER_ROW):
            name = list(FLAW_SHAPES)[slot % 2]
            profile, lengths_mm, widths_mm = FLAW_SHAPES[name]
            flaw = simulator.Flaw(
                name=name,
                profile=profile,
                axial_mm=axial_mm + rng.uniform(-0.5, 0.5),
                rotary_deg=(slot + rng.uniform(0.4, 0.6)) * 360 / FLAWS_PER_ROW,
                length_mm=rng.uniform(*lengths_mm),
                width_mm=rng.uniform(*widths_mm),
                depth_um=np.exp(rng.uniform(*np.log(DEPTH_RANGES_UM[slot // 2 % 2]))),
            )
            flaws.append(flaw)
    return flaws


def compute_a90_95(depths_um, is_hit):
    """Return the largest a90 in micrometres that a one-sided likelihood-ratio test at 95% does not reject."""
    signs = np.where(is_hit, 1, -1)
    log_likelihoods = np.array(
        [
            log_expit(signs * (logit(0.9) + CANDIDATE_SLOPES[:, None] * np.log(depths_um / a90_um))).sum(1).max()
            for a90_um in CANDIDATE_DEPTHS_UM
        ]
    )
    return CANDIDATE_DEPTHS_UM[2 * (log_likelihoods.max() - log_likelihoods) <= chi2.ppf(0.9, 1)].max()


def main(seeds):
    limit_to_one_thread()
    simulator = reference.load_module("make_field_tube")
    trials = []
    false_alert_count = 0
    for seed in seeds:
        flaws = generate_flaws(simulator, seed)
        scenario = replace(simulator.SCENARIOS["field"], flaws=tuple(flaws), revolutions=LINE_COUNT)
        scan = simulator.simulate_scan(scenario, seed)
        classifications = [set() for _ in range(len(flaws) + 1)]
        for indication in inspect_ascans(simulator, scan["ascans"]).indications:
            flaw_id = scan["true_flaw_id"][indication.line * simulator.PER_REV + indication.position]
            classifications[flaw_id].add(indication.classification)
            false_alert_count += flaw_id == 0 and indication.classification in ALERTING
        trials += zip(flaws, classifications[1:], strict=True)

    print("| Criterion | Flaw | Trials | a90/95, um | Deepest miss, um |")
    for criterion, (accepted, min_depth_um) in CRITERIA.items():
        for name in FLAW_SHAPES:
            selected = [(flaw, found) for flaw, found in trials if flaw.name == name and flaw.depth_um >= min_depth_um]
            depths_um = np.array([flaw.depth_um for flaw, _ in selected])
            is_hit = np.array([bool(found & accepted) for _, found in selected])
            a90_95_um = compute_a90_95(depths_um, is_hit)
            deepest_miss_um = depths_um[~is_hit].max(initial=0)
            print(f"| {criterion} | {name} | {len(depths_um)} | {a90_95_um:.0f} | {deepest_miss_um:.0f} |")
    is_alerted = [bool(found & ALERTING) for flaw, found in trials if flaw.depth_um < MIN_ALERT_DEPTH_UM]
    print(f"Flaws under {MIN_ALERT_DEPTH_UM} um that raise an alert: {sum(is_alerted)} of {len(is_alerted)}")
    print(f"False alerts: {false_alert_count} in {len(seeds)} scans")


if __name__ == "__main__":
    main([int(seed) for seed in sys.argv[1:]] or [1, 2, 3])
