"""The records that a file of the regressor or the classifier may hold, by tag.

The tags and the records' fields are the format. A class may be renamed or moved freely; any other
change needs a step in `migrations`.
"""

from __future__ import annotations

from polytask.encoding import crossed as crossed_columns
from polytask.encoding import schema, targets
from polytask.encoding.features import columns, encoder
from polytask.model import blend, calibration, scale, shared, spread
from polytask.model.heads import crossed, independent, nested, store
from polytask.model.likelihoods import OUTCOMES, categorical, mixed, tweedie
from polytask.model.terms.dynamic import calendar, drift, kalman, level, motion
from polytask.model.trunks import basis, kernel, module, neural, trees
from polytask.serving import domain, fitted, ledger, profile
from polytask.tables import table

ENCODING: dict[str, type] = {
    "AmountScale": tweedie.AmountScale,
    "CategoryColumn": columns.CategoryColumn,
    "ClassScale": categorical.ClassScale,
    "Clock": schema.Clock,
    "CrossedColumn": crossed_columns.CrossedColumn,
    "DateColumn": columns.DateColumn,
    "Encoder": encoder.Encoder,
    "Habits": table.Habits,
    "NumberColumn": columns.NumberColumn,
    "Scale": scale.Scale,
    "Schema": schema.Schema,
    "Target": targets.Target,
    "Targets": targets.Targets,
}
_MODEL: dict[str, type] = {
    "Blend": blend.Blend,
    "Calendar": calendar.Calendar,
    "Calibration": calibration.Calibration,
    "Crossing": crossed.Crossing,
    "Design": kernel.Design,
    "Domain": domain.Domain,
    "Drift": drift.Drift,
    "Expansion": kernel.Expansion,
    "Family": blend.Family,
    "Fitted": fitted.Fitted,
    "Forest": trees.Forest,
    "Habit": kalman.Habit,
    "HeadStore": store.HeadStore,
    "IndependentHeads": independent.IndependentHeads,
    "KernelTrunk": kernel.KernelTrunk,
    "Layer": neural.Layer,
    "Ledger": ledger.Ledger,
    "Level": level.Level,
    "Mixed": mixed.Mixed,
    "ModuleTrunk": module.ModuleTrunk,
    "NestedHeads": nested.NestedHeads,
    "NeuralTrunk": neural.NeuralTrunk,
    "Profile": profile.Profile,
    "Ramps": basis.Ramps,
    "Reading": drift.Reading,
    "Regimes": motion.Regimes,
    "Season": calendar.Season,
    "Segment": store.Segment,
    "SharedDoubt": shared.SharedDoubt,
    "Terms": shared.Terms,
    "Spread": spread.Spread,
    "TreeTrunk": trees.TreeTrunk,
}


def model_records() -> dict[str, type]:
    return ENCODING | _MODEL | {f"likelihood {name}": cls for name, cls in OUTCOMES.items()}
