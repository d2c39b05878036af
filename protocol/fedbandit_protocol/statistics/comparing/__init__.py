"""The statistics that compare arms on the decisions where both had a chance."""
