"""Takes a store's objects back to an earlier moment, as whoever runs the bucket could."""

from s3 import Bucket
from sandbox import wait_for

Moment = dict[str, bytes]


class Archive:
    def __init__(self, bucket: Bucket, prefix: str) -> None:
        self.bucket, self.prefix = bucket, f"{prefix}/"
        self.seen: Moment = {}

    def names(self) -> set[str]:
        return set(self.bucket.keys(self.prefix))

    def capture(self) -> Moment:
        """Every object. It tries again if a running server deletes one meanwhile."""

        def attempt() -> Moment:
            names = self.names()
            for name in names - self.seen.keys():
                self.seen[name] = self.bucket.get(name)
            return {name: self.seen[name] for name in names}

        moment = wait_for("a copy of the bucket", attempt)
        self.seen = dict(moment)
        return moment

    def add(self, moment: Moment) -> int:
        """Puts back the objects that have gone since, and returns how many they were."""
        gone = moment.keys() - self.names()
        for name in gone:
            self.bucket.put(name, moment[name])
        return len(gone)

    def restore(self, moment: Moment) -> tuple[int, int]:
        """Returns how many newer objects it hid, and how many deleted ones it put back."""
        put_back = self.add(moment)
        newer = self.names() - moment.keys()
        for name in newer:
            self.bucket.delete(name)
        return len(newer), put_back

    def snapshots(self) -> set[str]:
        return set(self.bucket.keys(f"{self.prefix}snapshot-"))
