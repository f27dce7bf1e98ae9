"""The records that a file of the regressor or the classifier may hold, by tag.

The tags and the records' fields are the format. A class may be renamed or moved freely; any other
change needs a step in `migrations`.
"""

from __future__ import annotations

from polytask.encoding import clock, periods, schema, targets
from polytask.encoding import crossed as crossed_columns
from polytask.encoding.features import columns, encoder
from polytask.model import (
    blend,
    calibration,
    figures,
    fitted,
    ledger,
    monotone,
    profile,
    scale,
    store,
    sums,
    warp,
)
from polytask.model.heads import independent, nested
from polytask.model.likelihoods import OUTCOMES, categorical, mixed, tweedie
from polytask.model.terms import TERMS, crossed, embedding, shared
from polytask.model.terms.dynamic import calendar, kalman, level, motion, term
from polytask.model.trunks import basis, kernel, module, neural, trees
from polytask.persistence import grid
from polytask.tables import table
from polytask.text import column, projection, sentences, vectors, words

ENCODING: dict[str, type] = {
    "AmountScale": tweedie.AmountScale,
    "Balance": calibration.Balance,
    "CategoryColumn": columns.CategoryColumn,
    "ClassScale": categorical.ClassScale,
    "Clock": clock.Clock,
    "CrossedColumn": crossed_columns.CrossedColumn,
    "DateColumn": columns.DateColumn,
    "Encoder": encoder.Encoder,
    "Extent": targets.Extent,
    "Habits": table.Habits,
    "NumberColumn": columns.NumberColumn,
    "Scale": scale.Scale,
    "Timetable": periods.Timetable,
    "Schema": schema.Schema,
    "Target": targets.Target,
    "Targets": targets.Targets,
}
_MODEL: dict[str, type] = {
    "Basis": shared.Basis,
    "Blend": blend.Blend,
    "Calendar": calendar.Calendar,
    "Calibrator": calibration.Calibrator,
    "Conformal": calibration.Conformal,
    "Crossing": crossed.Crossing,
    "Curve": calibration.Curve,
    "EventScale": warp.EventScale,
    "Monotone": monotone.Monotone,
    "Warp": warp.Warp,
    "Design": kernel.Design,
    "Embedding": embedding.Embedding,
    "Expansion": kernel.Expansion,
    "Family": blend.Family,
    "Fitted": fitted.Fitted,
    "Figures": figures.Figures,
    "Forest": trees.Forest,
    "GridMonotone": grid.GridMonotone,
    "HeadStore": store.HeadStore,
    "IndependentHeads": independent.IndependentHeads,
    "KernelTrunk": kernel.KernelTrunk,
    "Layer": neural.Layer,
    "Ledger": ledger.Ledger,
    "Level": level.Level,
    "MeanPosterior": shared.MeanPosterior,
    "Mixed": mixed.Mixed,
    "ModuleTrunk": module.ModuleTrunk,
    "NestedHeads": nested.NestedHeads,
    "NeuralTrunk": neural.NeuralTrunk,
    "Profile": profile.Profile,
    "Ramps": basis.Ramps,
    "Projection": projection.Projection,
    "Sentences": sentences.Sentences,
    "TextColumn": column.TextColumn,
    "Vectors": vectors.Vectors,
    "Words": words.Words,
    "Regimes": motion.Regimes,
    "Regressors": term.Regressors,
    "Robustness": kalman.Robustness,
    "Season": calendar.Season,
    "Segment": store.Segment,
    "Spread": calibration.Spread,
    "Sums": sums.Sums,
    "TreeTrunk": trees.TreeTrunk,
}


def model_records() -> dict[str, type]:
    likelihoods = {f"likelihood {name}": cls for name, cls in OUTCOMES.items()}
    return ENCODING | _MODEL | likelihoods | {f"term {name}": cls for name, cls in TERMS.items()}
