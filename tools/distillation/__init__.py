"""Training the compact model on a teacher's labels. docs/method.md describes the recipe."""
