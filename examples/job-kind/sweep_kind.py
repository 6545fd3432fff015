"""Queues a made-up kind, the Sweep, which runs `spec.trials` pods of `spec.template`."""

from kuota.jobs import Progress, Resource, Role, SuspendableJob


class Sweep(SuspendableJob):
    resource = Resource("example.com", "v1", "Sweep", "sweeps")
    framework = "example.com/sweep"
    suspend_path = "spec.paused"

    def roles(self) -> list[Role]:
        return [Role("trials", self.obj["spec"]["trials"], self.obj["spec"]["template"])]

    def progress(self) -> Progress:
        running = self.obj["status"].get("running", 0)
        return Progress(self.outcome("Done"), active=running > 0, ready=running >= self.obj["spec"]["trials"])
