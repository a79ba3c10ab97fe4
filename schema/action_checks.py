"""Checks between the keys of a transfer action."""

from .definitions import Action, Endpoint
from .locations import locate
from .nodes import Node
from .problems import either
from .scope import Scope

PROTOCOLS_OF_KEY = {
    "secret": ("sftp", "ftp", "ftps", "s3", "http", "https"),
    "passphrase": ("sftp",),
    "host_key": ("sftp",),
    "ca_file": ("ftps", "s3", "https"),
    "tls": ("ftps",),
    "server": ("s3",),
    "region": ("s3",),
}


def check_endpoint(endpoint: Endpoint, node: Node, scope: Scope) -> None:
    scheme = locate(endpoint.url).scheme
    for key, schemes in PROTOCOLS_OF_KEY.items():
        if node.has(key) and scheme not in schemes:
            wanted = either([f"{each}://" for each in schemes])
            scope.reject(node.at(key), f"goes only with {wanted}; remove it, or change the URL")
    if endpoint.ca_file and not endpoint.ca_file.startswith("/"):
        scope.reject(node.at("ca_file"), "is a file on the workstation; give its absolute path")


def check_action(action: Action, node: Node, scope: Scope) -> None:
    source, destination = locate(action.source.url), locate(action.destination.url)
    if destination.scheme.startswith("http"):
        scope.reject(node.at("to"), "HTTP is only a source; use a folder, sftp, ftp, ftps or s3")
    elif destination.below(source) == "" and action.source.server == action.destination.server:
        scope.reject(node.at("to"), "is the same folder as `from`; change one of them")
    if source.scheme.startswith("http"):
        if action.mode == "move":
            scope.reject(node.at("mode"), "nothing can be deleted over HTTP; use copy")
        if action.watch and "*" in action.watch:
            scope.reject(node.at("watch"), "HTTP cannot list a folder; name one file")
    if len(set(action.workstations)) < len(action.workstations):
        scope.reject(node.at("workstations"), "a workstation is listed twice; remove one")
