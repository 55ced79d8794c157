"""The peers' servers. Each calls the same hooks on the same model as trainshed's does.

It runs in .envs/serving, in the model's folder, with the folder's `code` on the path.
"""

import sys

import inference

JSON = "application/json"


def answer(model, body):
    return inference.output_fn(inference.predict_fn(inference.input_fn(body, JSON), model), JSON)[0]


def flask_app():
    """Return the application, in each of gunicorn's workers."""
    import flask

    app = flask.Flask(__name__)
    model = inference.model_fn(".")

    @app.post("/invocations")
    def invocations():
        return flask.Response(answer(model, flask.request.get_data()), mimetype=JSON)

    return app


# Both of these send their classes to new processes, which must find them at the top of this module.
if sys.argv[1:2] == ["litserve"]:
    import fastapi
    import litserve

    class LitHooks(litserve.LitAPI):
        def setup(self, device):
            self.model = inference.model_fn(".")

        def decode_request(self, request):
            return inference.to_rows(request)  # LitServe has parsed the JSON.

        def predict(self, rows):
            return inference.predict_fn(rows, self.model)

        def encode_response(self, prediction):
            return fastapi.Response(inference.output_fn(prediction, JSON)[0], media_type=JSON)

elif sys.argv[1:2] == ["mosec"]:
    import mosec

    class MosecHooks(mosec.Worker):
        def __init__(self):
            self.model = inference.model_fn(".")

        def deserialize(self, data):
            return data

        def forward(self, body):
            return answer(self.model, body)

        def serialize(self, data):
            return data.encode()


def main(peer, port, workers):
    if peer == "litserve":
        api = LitHooks(api_path="/invocations")
        server = litserve.LitServer(api, accelerator="cpu", devices=1, workers_per_device=workers)
        server.run(host="127.0.0.1", port=port, log_level="warning", generate_client_file=False)
    else:
        server = mosec.Server()  # It takes its address from MOSEC_ variables.
        server.append_worker(MosecHooks, num=workers, route="/invocations")
        server.run()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
