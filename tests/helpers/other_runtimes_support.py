"""OpenVINO as an oracle and a converter, with its telemetry kept out."""

import sys


def import_openvino():
    sys.modules["openvino_telemetry"] = None
    import openvino

    return openvino
