"""The verbs that kueuectl has, and `kuota resize`."""
