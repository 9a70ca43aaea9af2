"""Running trained models: exports, their checks, and the predictor."""
