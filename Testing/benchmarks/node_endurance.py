"""Many examinations through a node that is killed at random, and the memory of one that is not.

    python Testing/benchmarks/node_endurance.py kills [--examinations 200]
    python Testing/benchmarks/node_endurance.py memory [--examinations 200] [--real]

Each examination is small and generated: a T1 of 48 x 48 x 12 voxels with a lesion in a place of its own, and a T2. A
threshold stands in for the networks. With `--real`, the T1 is a small generated brain, and the default models run.
Two patients are sent at once, image by image. A sender that is cut off sends its images again, one pair in five is sent
twice anyway, and the destination is down for one pair in ten.
"""

import argparse
import multiprocessing
import os
import random
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path

import psutil
import SimpleITK as sitk

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.hospital import Planning, free_port, is_right, series, store, write_settings
from support.scans import decimals, dicom_image
from support.small_brain import small_brain
from support.stand_ins import standing_in
from support.waiting import until
from tumsam.cli import main as tumsam
from tumsam.node.settings import read_settings
from tumsam.node.status import jobs_of


def serve(settings, real):
    with settings.with_name("log").open("ab") as log, nullcontext() if real else standing_in():
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
        tumsam(["node", str(settings)])


def wait(condition):
    until(condition, lambda: time.sleep(0.3), patience_s=900)


class Service:
    """Starts the node again whenever it is killed. Each is forked from one process that has done the slow imports."""

    def __init__(self, settings, real):
        os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
        self._context, self._arguments = multiprocessing.get_context("forkserver"), (settings, real)
        slow = ("support.hospital", "tumsam.networks.store", "tumsam.prompting.prompter", "tumsam.cli.doctor")
        self._context.set_forkserver_preload(slow)
        self.kills, self.ended = 0, threading.Event()
        self._start()

    def _start(self):
        self.process = self._context.Process(target=serve, args=self._arguments, daemon=True)
        self.process.start()

    def kill_at_random(self, rng, planning):
        """Kill it within 3 s of when one to four more drafts have arrived, however slow the machine is."""
        while not self.ended.is_set():
            goal = len(planning.objects) + rng.randint(1, 4)
            wait(lambda goal=goal: self.ended.is_set() or len(planning.objects) >= goal)
            if not self.ended.wait(rng.uniform(0, 3)):
                self.stop()
                self.kills += 1
                self._start()

    def stop(self):
        self.process.kill()
        self.process.join()


def examination(number, real):
    t1 = series(number)
    if real:
        scan, header = (
            small_brain(seed=number)[0],
            {each.keyword: each.value for each in t1[0] if each.tag.group < 0x28},
        )
        header = {key: value for key, value in header.items() if key != "SOPInstanceUID"} | {"PixelSpacing": [1, 1]}
        t1 = [
            dicom_image(pixels, **header | {"InstanceNumber": k + 1, "ImagePositionPatient": decimals((0, 0, 1.5 * k))})
            for k, pixels in enumerate(sitk.GetArrayFromImage(scan).astype("int16"))
        ]
    return t1, series(number, SeriesDescription="T2", StudyInstanceUID=t1[0].StudyInstanceUID)[:3]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", choices=("kills", "memory"))
    parser.add_argument("--examinations", type=int, default=200)
    parser.add_argument("--real", action="store_true")
    arguments, rng, planning, port = parser.parse_args(), random.Random(0), Planning(), free_port()
    kills, sent, memory_mb, cut_off = arguments.test == "kills", {}, [], 0
    with tempfile.TemporaryDirectory() as name:
        planning.start()
        # A sender whose node is killed waits up to 20 s for its answer, and only then sends again.
        path = write_settings(Path(name), planning.port, port=port, quiet_seconds=0.3, resend_seconds=25)
        service, settings = Service(path, arguments.real), read_settings(path)
        killer = threading.Thread(target=service.kill_at_random, args=[random.Random(1), planning])
        try:
            killer.start() if kills else None
            for first in range(0, arguments.examinations, 2):
                pair = {number: examination(number, arguments.real) for number in (first, first + 1)}
                sent.update({number: t1 for number, (t1, _) in pair.items()})
                images = [image for both in zip(*(t1 + t2 for t1, t2 in pair.values()), strict=True) for image in both]
                if is_down := kills and rng.random() < 0.1:
                    planning.stop()
                for _ in range(1 + (rng.random() < 0.2)):
                    while set(statuses := store(port, images)) != {0}:
                        cut_off += statuses[0] == 0
                        time.sleep(0.5)
                if is_down:
                    time.sleep(2)
                    planning.start()
                ahead = 6 * kills  # so that transfers go on until the end, and kills can meet them
                wait(lambda n=ahead: len({each.PatientID for each in planning.objects}) >= len(sent) - n)
                if not kills:
                    memory_mb.append(psutil.Process(service.process.pid).memory_info().rss / 1e6)
            wait(lambda: all(job.state != "waiting" for job in jobs_of(settings)))
        finally:
            service.ended.set()
            killer.join() if kills else None
            service.stop()
            planning.stop()
        states = [job.state for job in jobs_of(settings)]
        print(f"Names in the log: {path.with_name('log').read_bytes().count(b'Zebedee')}")
    drafts = defaultdict(list)
    for each in planning.objects:
        drafts[int(each.PatientID[1:])].append(each)
    one = [number for number in sent if drafts[number] and all(each == drafts[number][0] for each in drafts[number])]
    print(f"{len(sent)} examinations, {service.kills} kills, {cut_off} of them during a transfer")
    print(f"With exactly one draft: {len(one)}. Sent again as the same object: {len(planning.objects) - len(one)}")
    if not arguments.real:
        print(f"Right patient, images and place: {sum(is_right(drafts[n][0], sent[n], n) for n in one)}")
    print(f"Failed: {states.count('failed')}. Replaced: {states.count('replaced')}. Skipped: {states.count('skipped')}")
    for tenth in range(10) if memory_mb else ():
        part = memory_mb[tenth * len(memory_mb) // 10 : (tenth + 1) * len(memory_mb) // 10]
        print(f"Memory up to examination {(tenth + 1) * len(sent) // 10}: {max(part, default=0):.0f} MB")


if __name__ == "__main__":
    main()
