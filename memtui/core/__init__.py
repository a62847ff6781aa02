"""What everything else is made of: a Problem and its Recall, a Question and its Answer."""
