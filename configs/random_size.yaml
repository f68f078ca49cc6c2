gamma: 0.7
max_odds: 3
actor_penalty: 0.1  # Saturated actions would shove the puck and not stop at it.
