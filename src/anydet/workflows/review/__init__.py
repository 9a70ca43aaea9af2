"""`anydet review`, and the folds that it may train."""
