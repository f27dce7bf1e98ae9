"""The constants that trade accuracy against time. Run the benchmarks before and after a change."""

# Folds
N_FOLDS = 5  # each gets a member, which is kept from a fifth of the tasks
ROW_FOLDS = 7  # more than N_FOLDS, so that known tasks lose fewer rows than there are members
SHOTS = 3  # a held-out task is judged after so many rows, as a new one will be
MANY_INPUTS = 500  # from which whole inputs can be held out, and enough are left
MEMBER_ROWS = 100_000  # for all members together: an ensemble gains little on a large table
TRIAL_ROWS, TRIAL_TASKS = 16_000, 600  # judge every choice; more would change few of them

# Blending
MANY_OUTPUTS = 12  # above which trees and shared doubt, which go output by output, are left out
SHARE_STEPS = 10  # a family's weight is a multiple of one over this; the loss is flat near its best
EVEN_PULL = 0.005  # towards equal weights, which few held-out rows cannot be trusted to leave
SCALE_FREEDOM = 0.3  # of a parameter, for each of the kernel's scales, since priors hold them
STOPPING_FREEDOM = 2.0
SMALL_ROWS = 2000  # up to which straight lines join the blend, as curves may be noise
FAMILY_GAIN = 0.005  # in the log of the loss, for a third family to be worth its time in serving
LUCK = 4.0  # over the rows: what a needless family gains by chance, in the log of the loss
RULE_GAIN = 0.003  # in the log of the loss, to leave a simpler rule for the heads
NOISE_PRIOR_ROWS = (3.0, 8.0, 24.0, 100.0)  # from "each task has its own noise" to "all share one"

# Levels
MANY_GROUPS = 15  # from which folds hold out whole outermost groups
PILOT_COLUMNS = 40  # of the quick first fits that measure crossed ids and gaps

# Drift
LONG_SERIES = 24  # times, from which tasks are taken for series; shorter ones may be curves
EARLY_SHARE = 0.7  # of a short task's rows; the later ones judge it
HALF_PULL = 1.0  # towards equal shares for moving and still heads, as one backtest says little
ORIGINS, FURTHEST_TEST, BACKTEST_ROWS = 5, 24, 30_000  # of backtests; and the steps between two
ONE_ORIGIN = 1.5  # times the variance, where a short table allows only one backtest
MOVING_SLOPES, SLOPE_VARIANCE = 8, 0.02  # on columns or features; and the first guess at a column's
REGIMES = 16  # for each level; a series' record grows with them
PROPOSALS = (96, 48, 48, 48)  # new regimes in each round
MUTATION = 0.25  # a change, over a gene's range
LONE_GAIN = 4  # times both, for the one path that all tasks follow: it is cheap, and matters most
STEEPNESS = 5.0  # added to the genes of slopes, in some proposals for steady series
LONE_ENTRIES = 1200  # that gain times the state's square, at most
REGIME_TRUST = 0.4  # the power of a regime's likelihood
DRIFT_TAILS = (6.0, 3.0)  # their freedom, and an outlier's deviations
MEMORY_SHARE, MEMORY_ROWS = 0.4, (50, 400)  # of the rows, over which a series' character lasts
SEARCHED_ENTRIES = 2_400_000  # rows times the state's square, on which regimes are tried
SEARCHED_LENGTH, FEWEST_SERIES = (120, 1100), 12
PRIOR_SERIES = 8.0  # for which smooth, independent seasons count
DRIFT_ENTRIES = 32_000_000  # for all series of a level; with very many, each keeps less
TASK_KNOTS, GROUP_KNOTS = 128, 4096

# The kernel trunk
MAX_COLUMNS, MAX_SLOPES = 256, 80  # its time grows with the square of each
MAX_RAMPS, RAMP_BUDGET = 16, 96  # for one column and for all, for the same reason
SKEWED = 0.98  # below this correlation with its own rank, a column is also read by rank
SCALE_ROWS, SCALE_TASKS = 4000, 400  # suffice for the few scales
MEAN_ROWS, MEAN_TASKS = 24_000, 3000  # the mean and the prior have many more parameters
LINE_GAIN = 4  # times those, where the basis is small and so is cheap
# Each round is (steps, landmarks for the mean, landmarks for the tasks). Landmarks are chosen
# again in the metric learnt so far, so the early, cheap rounds decide what the last one needs.
ROUNDS = ((12, 32, 16), (12, 48, 32), (8, 192, 72))
LAST_ROUND_ENTRIES, MAX_LAST_STEPS = 240_000, 20
LINEAR_ROUNDS = ((80, 0, 0),)  # steps are cheap without landmarks, so it can converge
SETTLED_GAIN, SETTLED_LINES = 5e-4, 0.03  # in nats for each row, and in all: a round ends there
PILOT_ROUNDS, RIVAL_LINEAR_ROUNDS = ((12, 32, 12),), ((25, 0, 0),)
SETTLING_SWEEPS, RESETTLING_SWEEPS = 7, 2  # of sites that depend on the belief, before the mean
MAX_WIDTH = 64  # of the features; a head's record grows with its square
LEAST_WIDTH, WIDTH_PER_ROW = 12, 1.5  # and for each row of an average task, at most
FAINT = 0.01  # of the noise, over the root of the rows: a head gains under 0.01% by such a feature
SUM_ENTRIES = 32_000_000  # for all tasks; with very many tasks, heads are narrower
TRUSTS = (0.0, 0.5, 1.0)  # in a free covariance of the heads, which can overfit small tasks
PRIOR_ENTRIES = 1_000_000  # of the sums from which that covariance is learnt

# The neural trunk
NARROW, WIDE, LARGE_ROWS = 48, 96, 20_000  # hidden units; only large tables gain by more
NEURAL_WIDTH = 8  # a few rows cannot pin down a wider head
BATCH_ROWS = 2048  # below this, a step is bound by calls and not by arithmetic
LEARNING_RATE, WEIGHT_DECAY = 0.007, 0.01  # high, since the weights are averaged
NOISE_RATE = 0.05  # the noise has far to go, and is one number
AVERAGED_STEPS = 20  # stand in for cooling the learning rate, which needs the end to be known
STEADY_STEPS = 300  # after which the rates fall, on a large table
STOPPING_GAIN, PATIENCE = 1e-3, 30  # in the log of the held-out loss, and in steps
DESCENT_TASKS = 3.0  # for which the covariance of the heads that descent found still counts
FEW_EVENTS = 30  # below this, some folds hold out none, so early stopping cannot be relied on
FINAL_SHARE = 0.3  # of the steps at most are repeated on all rows, with nothing left to stop them

# The tree trunk. A row of average precision has a hessian of 1.
TREES = {
    "learning_rate": 0.05,
    "num_leaves": 24,
    "max_depth": 6,  # each level is a pass over all trees when predicting
    "min_data_in_leaf": 5,
    "min_sum_hessian_in_leaf": 8,
    "lambda_l2": 2,
    "feature_fraction_bynode": 0.55,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
}
BINS = 255
TREE_ROWS = 60_000
TREE_ROUNDS, TREE_STEPS = 14, 42  # trees between two solutions of the heads, and how many of those
TREE_GAIN = 0.007  # in three steps, below which the folds stop
TREE_TAIL = 1.7  # times the steps that they took, are then taken on all rows
MORE_TREES = 1.2  # on all rows, than were best on a fold's
TREE_WIDTH = 16  # of the features
FEW_TREE_ROWS = 300  # below which "auto" does not try trees
PROBED_INPUTS, PROBING_STEPS = 128, 2  # distinct inputs up to which trees try the residuals first
PROBING_GAIN = 0.001  # in the log of the loss, for them to go on
TREE_HANDICAP = 0.1  # in the log of the loss: somewhat worse trees still add to a blend

# Intervals and the representation
ANCHOR = 0.9  # the level at which held-out coverage is matched exactly: the default one
MIN_ERRORS, MAX_ERRORS = 12, 20_000  # held-out errors: too few to say anything, and plenty
PRIOR_ERRORS = 10.0  # the model's own variance counts as this many of them
NOISIER_GAPS = 2.0  # times the other rows' squared error, from which a gap hides something
CLIP = 3.0  # a certificate clips errors at so many times their root mean square on new tasks
KEPT_VARIANCE = 0.9999  # of the features, in `transform`: distances barely move
