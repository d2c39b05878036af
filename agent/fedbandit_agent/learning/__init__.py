"""From outcomes to statistics, and from those to a report: `Learner` and `Reporter`."""
