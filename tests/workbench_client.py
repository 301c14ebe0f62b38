"""An HTTP client for the workbench, and a workbench on a scripted model."""

import json
from contextlib import contextmanager

import httpx2
from scripted import build_scripted_config
from support import wait_until, write_jsonl

import hopscope

TUNING_QUESTION_COUNT = 12
HOLDOUT_QUESTION_COUNT = 6


class WorkbenchClient:
    def __init__(self, url):
        self.url = url
        self.base_url, _, self.token = url.partition("?token=")
        self._http = httpx2.Client(timeout=60)

    def send(self, path, body=None, headers=None, **query):
        method = "GET" if body is None else "POST"
        params = {"token": self.token} | query
        return self._http.request(method, self.base_url + path, json=body, params=params, headers=headers)

    def get_initial_state(self):
        return json.loads(self.send("").text.partition('type="application/json">')[2].partition("</script>")[0])

    def get_program(self, **predictor_changes):
        """Return the draft's program, with `predictor_changes` applied to its last predictor."""
        program = self.send("api/draft").json()["program"]
        program["predictors"][-1] |= predictor_changes
        return program

    def start_trial(self, program=None, path="api/trials", **overrides):
        ids = [question["id"] for question in self.get_initial_state()["questions"]]
        return self.send(path, {"program": program or self.get_program(), "backend": "default", "ids": ids} | overrides)

    def run_trial(self, program=None, **overrides):
        """Run a trial to its end, and return the state."""
        self.start_trial(program, **overrides).raise_for_status()
        return self.wait_for_job()

    def wait_for_job(self, expected_status="finished"):
        wait_until(lambda: self.send("api/state").json()["job"]["status"] != "running", timeout=120)
        state = self.send("api/state").json()
        assert state["job"]["status"] == expected_status, state["job"]["error"]
        return state


class WorkbenchFixture:
    """Opens workbenches on one directory, with 18 questions on three photographs. Every gold answer is "yes"."""

    def __init__(self, config, photos, tmp_path):
        rows = [
            {
                "image": str(photos / f"{name}.jpg"),
                "question": f"Is it <b>{name}</b> {number}?",
                "answer": "yes",
                "odd": number % 2,
                "steps": [{"question": f"Is step {number} visible?", "answer": "yes", "box": [0, 0, 0.5, 0.5]}],
            }
            for name in ("cat", "coffee", "woman")
            for number in range(6)
        ]
        self.config = config
        self.data_file = write_jsonl(tmp_path / "questions.jsonl", rows)
        self.directory = tmp_path / "workbench"

    @contextmanager
    def open(self, data_file=None, **options):
        options = {"out": self.directory, "configs": {"default": self.config}} | options
        with hopscope.open_workbench(data_file or self.data_file, **options) as url:
            yield WorkbenchClient(url)


class ScriptedWorkbench(WorkbenchFixture):
    """A workbench whose model answers "yes" only if its prompt contains "Agree"."""

    def __init__(self, monkeypatch, photos, tmp_path):
        config, self.engine = build_scripted_config(monkeypatch, lambda text: "yes" if "Agree" in text else "no")
        super().__init__(config, photos, tmp_path)
