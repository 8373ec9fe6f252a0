"""Say what holds a trainer back: trace the job, apportion the blame, give advice."""
