"Scores, importance, explanations and reports of a fitted model, without torch."
