"""The constants that trade accuracy against time. Run the benchmarks before and after a change."""

# Folds
N_FOLDS = 5  # Each fold holds out a fifth of the tasks from one member.
ROW_FOLDS = 7  # Each member also holds out a seventh of the other tasks' rows.
SHOTS = 3  # A held-out task learns from this many rows before it is judged.
MEMBER_ROWS = 30_000  # The members number the root of this over the rows.
JUDGED_TASKS, MOST_MEMBER_ROWS = 16, 100_000  # They hold out so many tasks, within this budget.
VALIDATION_ROWS, VALIDATION_TASKS = 16_000, 600  # A larger validation set would change few choices.

# Blending. Gains are in the log of the held-out loss.
MANY_OUTPUTS = 12  # Above this, the parts that are fitted output by output are left out.
SHARE_STEPS = 4  # Weights are tried in quarters, and averaging over resamples fills in between.
LEAST_WEIGHT = 0.08  # A member with less is not worth its time.
EVEN_PULL = 0.005  # This penalty keeps weights near equal when held-out rows say little.
SCALE_FREEDOM = 0.3  # A kernel scale has a prior, so it counts as part of a parameter.
STOPPING_FREEDOM = 6.0  # Stopping on held-out rows counts as this many parameters.
SMALL_ROWS = 2000  # Up to this size, curves and slopes may be noise, so mixed models join in.
LUCK = 4.0  # A needless family gains about this, divided by the rows, by chance.

# Pilot fits
PILOT_ROWS, PILOT_TASKS = 1500, 250  # This sample is enough to choose a scale.
SCALE_GAIN = 0.02  # A target is modelled as it is, unless another scale gains this much.
PILOT_COLUMNS = 40  # Pilot fits stay quick by limiting their columns to this.

# Features of ids
FACTOR_ROWS = 6000  # Smaller tables are judged on more folds.
FACTOR_ENTRIES, FACTOR_SWEEPS = 5_000_000, (40, 160)  # The first caps sweeps times rows.
MAX_ID_WIDTH = 24

# Moving heads
LONG_SERIES = 24  # Tasks with so many times are series. Shorter ones may be curves.
EARLY_SHARE = 0.7  # A short task learns from this share of its rows, and the rest judge it.
HALF_PULL = 1.0  # One backtest says little, so moving and static heads get nearly equal shares.
ORIGINS, FURTHEST_TEST, BACKTEST_ROWS = 5, 24, 30_000  # The second caps the steps between origins.
ONE_ORIGIN = 0.5  # The variance is raised by this share after one backtest of three steps or less.
MOST_STRETCH = 3.0  # Forecasts that need more width than this missed launches, which are over.
HORIZON_DEVIATION = 0.3  # This is the prior's, for the power of the horizon in the variance.
MOVING_SLOPES, SLOPE_VARIANCE = 8, 0.02  # A state has this many slopes, with this first variance.
REGIMES, SERIES_ENTRIES = 16, 1500  # A level has this many, if a series' record has room for them.
MOST_LOG_MOVE = 1.25  # A trend in logarithms levels off at this, and so does their deviation.
JUMP_CHANCE = 0.1  # A new series has this chance of taking wild rows for lasting steps.
PROPOSALS = (96, 48, 48, 48)  # Each round of the search tries this many new regimes.
MUTATION = 0.25  # A proposal moves a parameter by about this share of its range.
LONE_GAIN = 4  # The common path is cheap and matters most, so it gets this many times of both.
LONE_ENTRIES = 1200  # This caps that factor times the state's size squared.
REGIME_TRUST = 0.4  # A regime's likelihood is raised to this power.
DRIFT_TAILS = (6.0, 3.0)  # The errors' degrees of freedom, and the deviations of an outlier.
MEMORY_SHARE, MEMORY_ROWS = 0.4, (50, 400)  # A series is judged by this share of its latest rows.
SEARCHED_ENTRIES = 2_400_000  # This caps the searched rows times the state's size squared.
SEARCHED_LENGTH, FEWEST_SERIES = (120, 1100), 12
PRIOR_SERIES = 8.0  # The prior of smooth, independent seasons counts as this many series.
DRIFT_ENTRIES = 32_000_000  # A level's series share this budget, so very many each keep less.
TASK_KNOTS, GROUP_KNOTS = 128, 4096

# Trees on lags
LAG_CASES, LAGGED_INPUTS, LONGEST_LAG = 20_000, 4, 400
LAG_ROUNDS = 70
LAG_TREES = {
    "learning_rate": 0.12,
    "num_leaves": 24,
    "max_depth": 9,
    "min_data_in_leaf": 60,
    "feature_fraction_bynode": 0.5,
}

# Members
SCORED_STEPS = 12  # The summary scores as many steps ahead as `future` gives by default.
SCORED_ROWS = 3000  # The summary's figures need no more.
MEMBER_ORIGINS, STACKED_ROWS = 2, 8000  # So many of the last origins and forecasts weigh members.
# Backtests are noisy, so a member's weight is drawn towards its prior, and its stretch towards 1.
MEMBER_PULLS, LAG_WEIGHT = (0.2, 0.3, 0.6), 0.4
INTERMITTENT = 0.15  # Series that go to or from zero at this share of steps are counts, not sizes.

# The kernel trunk
MAX_COLUMNS, MAX_SLOPES = 256, 80  # Time grows with the square of each.
MAX_RAMPS, RAMP_BUDGET = 16, 96  # These cap the ramps of one column and of all columns.
SKEWED = 0.98  # A column that correlates less with its rank is also read by rank.
NOISE_ROWS = 1 / 6  # The prior of the noise counts as this many rows for each task.
SCALE_ROWS, SCALE_TASKS = 4000, 400  # This sample is enough for the few scales.
MEAN_ROWS, MEAN_TASKS = 24_000, 3000  # The mean and the prior have many more parameters.
LINEAR_SAMPLE_FACTOR = 4  # The linear trunk is cheap, so its sample is larger.
# Each round is (steps, landmarks for the mean, landmarks for the tasks). Landmarks are chosen
# again in the metric learnt so far, so the early, cheap rounds decide what the last one needs.
ROUNDS = ((12, 32, 16), (12, 48, 32), (8, 192, 72))
LAST_ROUND_ENTRIES, MAX_LAST_STEPS = 240_000, 20  # The first caps steps x rows x columns.
LINEAR_ROUNDS = ((80, 0, 0),)  # Steps are cheap without landmarks, so they can converge.
KERNEL_TOLERANCE, LINEAR_TOLERANCE = 5e-4, 0.03  # The first is in nats a row, the second in nats.
PILOT_ROUNDS, RIVAL_LINEAR_ROUNDS = ((12, 32, 12),), ((14, 0, 0),)
SITE_SWEEPS, WARM_SITE_SWEEPS = 7, 2  # Sites are updated this often before the mean is solved.
SETTLED_SITES = 0.03  # They stop sooner once scores move this little.
MAX_WIDTH = 64  # A head's record grows with the square of the number of features.
LEAST_WIDTH, WIDTH_PER_ROW = 12, 1.5  # The cap on features grows with a task's rows.
MIN_FEATURE_VARIANCE = 0.01  # Features below this times noise / sqrt(rows) are dropped.
SUM_ENTRIES = 32_000_000  # All tasks share this budget, so very many tasks get narrower heads.
FREE_PRIOR_SHARES = (0.0, 0.5, 1.0)  # These weights are tried for the heads' free covariance.
PRIOR_ENTRIES = 1_000_000  # That covariance is learnt from at most this many sums.

# The neural trunk
LARGE_ROWS = 20_000  # From this size, a user's module gains from PyTorch's threads.
NARROW, WIDE, ROWS_PER_WEIGHT = 24, 96, 2.5  # Between these, a hidden layer grows with the rows.
NEURAL_WIDTH = 8  # A few rows cannot pin down a wider head.
BATCH_ROWS = 2048  # Smaller batches would spend their time on call overhead.
HEAD_ROWS = 64  # So many of a task's rows in a batch are enough to solve its head.
LEARNING_RATE, WEIGHT_DECAY = 0.015, 0.01  # The rate is for the narrowest layers.
NOISE_RATE = 0.05  # The noise is one number, and starts far from its optimum.
AVERAGED_STEPS = 20  # Averaging replaces a schedule, which would need to know the last step.
STEADY_STEPS = 300  # After this many steps, the learning rates fall.
STOPPING_GAIN, PATIENCE = 1e-3, 20  # Training stops after so many steps without this gain.
NETWORK_HANDICAP = 1.0  # A network that trails a mixed model by less may yet gain, or help a blend.
POLISH = 0.5  # At most this share of the steps is then taken on all rows.
DESCENT_TASKS = 3.0  # The heads' covariance from descent counts as this many tasks.
FEW_EVENTS = 30  # With fewer events, some folds hold out none and early stopping is unreliable.

# The tree trunk. A row of average precision has a hessian of 1.
TREES = {
    "learning_rate": 0.05,
    "num_leaves": 24,
    "max_depth": 6,  # Each level costs a pass over all trees when predicting.
    "min_data_in_leaf": 5,
    "min_sum_hessian_in_leaf": 8,
    "lambda_l2": 2,
    "feature_fraction_bynode": 0.55,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
}
BINS = 255
TREE_ROWS = 60_000
TREE_ROUNDS, TREE_STEPS = 14, 42  # Heads are solved after each step, which is several trees.
RIVAL_PACE = 2  # Trees often lose to the kernel, so they are judged by fewer and longer strides.
TREE_GAIN = 0.007  # Boosting stops when three steps gain less than this.
TREE_TAIL = 1.7  # If the loss was still falling, the final fit takes this many times the steps.
MORE_TREES = 1.2  # All rows support more trees than a fold's rows do.
TREE_WIDTH = 16  # Trees keep this many of the kernel's features.
FEW_TREE_ROWS = 300  # On fewer rows, trees win a place in the blend mostly by chance.
TREE_HANDICAP = 0.1  # Trees that trail the kernel by less may still help a blend.

# Intervals and the representation
ANCHOR = 0.9  # Held-out coverage is matched exactly at this level, which is the default one.
MIN_ERRORS, MAX_ERRORS = 12, 20_000  # Fewer held-out errors say nothing, and more add nothing.
PRIOR_ERRORS = 10.0  # The model's own variance counts as this many of them.
NOISIER_GAPS = 2.0  # A gap hides something if its rows have this many times the squared error.
CLIP = 3.0  # A certificate clips errors at so many times their root mean square on new tasks.
KEPT_VARIANCE = 0.9999  # `transform` keeps this share of the features' variance.
