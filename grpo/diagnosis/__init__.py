"""Why a run is not learning: the causes of dead groups, health, replay and the report page."""
