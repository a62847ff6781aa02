"""An experiment is a store on a recipe of memories: its settings, theory, cost and trials."""
