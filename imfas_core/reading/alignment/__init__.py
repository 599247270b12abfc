"""From a `CurveTable` to a `MetaDataset`: the plan, the target, and one grid of fidelities."""
