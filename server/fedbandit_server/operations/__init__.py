"""What can be done to an experiment, each as a job within one transaction."""
