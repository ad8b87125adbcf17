"""Train, score, run and export Single Shot MultiBox Detectors."""
