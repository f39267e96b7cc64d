"""What Helm and Kustomize make of deploy/."""

import json
import os
import subprocess

import yaml

from tests.support.outside import program
from tests.support.repo import PROJECT, write

DEPLOY = PROJECT / "deploy"
CHART = DEPLOY / "chart"
NAMESPACE = "team"
SOURCE = "https://git.example.com/acme/tools.git"


def helm(values, release="tools"):
    command = [program("helm"), "template", release, CHART, "--namespace", NAMESPACE, "--values", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def chart(release="tools", **values):
    source = {"url": SOURCE} | values.get("source", {})
    return _objects(helm(values | {"source": source}, release))


def kustomize(folder):
    return _objects(subprocess.run([program("kustomize"), "build", folder], capture_output=True, text=True))


def overlay(folder, files=None, **kustomization):
    """A user's own kustomization. Kustomize takes only relative paths."""
    for field in ("resources", "components"):
        kustomization[field] = [os.path.relpath(folder / path, folder) for path in kustomization.get(field, ())]
    return kustomize(write(folder, {"kustomization.yaml": kustomization} | (files or {})))


def the(kind, objects, name=None):
    (found,) = [each for each in objects if each["kind"] == kind and name in (None, each["metadata"]["name"])]
    return found


def pod_spec(objects):
    return the("Deployment", objects)["spec"]["template"]["spec"]


def containers(spec):
    """By name, in the order in which they start."""
    return {each["name"]: each for each in (*spec.get("initContainers", ()), *spec["containers"])}


def _objects(result):
    assert (result.returncode, result.stderr) == (0, "")
    return [each for each in yaml.safe_load_all(result.stdout) if each]
