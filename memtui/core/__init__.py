"""The types that everything else uses: Problem and Recall, Question and Answer."""
