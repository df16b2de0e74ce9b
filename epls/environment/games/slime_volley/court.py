"""SlimeVolley's physical constants and state layout."""

HALF_WIDTH, FLOOR, CEILING = 24.0, 1.5, 48.0
NET_HEIGHT, NET_RADIUS = 3.5, 0.5
GRAVITY, DT = -29.4, 1 / 30
SLIME_RADIUS, RUN_SPEED, JUMP_SPEED, START_DISTANCE = 1.5, 17.5, 13.5, 12.0
BALL_RADIUS, MAX_BALL_SPEED, SERVE_HEIGHT, SERVE_DELAY_FRAMES = 0.5, 22.5, 12.0, 30
LIVES = 5

X, Y, VX, VY = range(4)
# Start index of each body's (X, Y, VX, VY) in a state. The player is on the right.
PLAYER, BALL, OPPONENT = 0, 4, 8
# OPPONENT_TARGET is the opponent's target distance from the net. SERVE_TIMER and JUMP_TIMER count
# the frames until the ball is released and until the opponent jumps.
PLAYER_LIVES, OPPONENT_LIVES, SERVE_TIMER, RNG_STATE, OPPONENT_TARGET, JUMP_TIMER, STATE_SIZE = (
    range(12, 19)
)
