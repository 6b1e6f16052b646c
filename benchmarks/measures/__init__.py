"""The row groups of the accuracy benchmark, and the inputs on which they are measured."""
