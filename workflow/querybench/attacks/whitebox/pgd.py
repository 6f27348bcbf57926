"""Plain projected gradient descent on the target itself."""

import math

from querybench.authoring import Count, Gradient, Query, Search, Task, attack


@attack(
    gradients="target",
    method="white-box gradient",
    paper="Madry et al., Towards Deep Learning Models Resistant to Adversarial Attacks (2018)",
)
def pgd(task: Task, steps: Count = 100, restarts: Count = 3) -> Search:
    """Follow the target's gradient (Section 2.1) with a shrinking step, alternating two losses."""
    ball, current = task.ball, task.image
    for restart in range(restarts):
        loss = (task.margin, task.cross_entropy)[restart % 2]
        for step in range(steps):
            size = ball.epsilon * (1 + math.cos(math.pi * step / steps)) / 4
            current = ball.project(current + size * ball.steepest((yield Gradient(current, loss))))
            yield Query(current)
        noise = ball.steepest(task.noise.normal(*current.shape))
        current = ball.project(task.image + ball.epsilon * noise)
