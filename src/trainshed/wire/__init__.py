"""The service's HTTP side. `app.py` takes each request, and passes it to the folder of the API that it is for."""
