"""Tables, plots and report.html from the results of a comparison or an experiment."""
