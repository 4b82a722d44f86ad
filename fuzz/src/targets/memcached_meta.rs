//! The meta commands. They come through the text protocol's parser, so only the seeds differ.
//!
//! The replies must not depend on where the input is cut, and must keep a client in step.

use kvsev_server::Protocol;

use super::Target;
use crate::memcached;

pub const TARGET: Target = Target {
    seeds,
    check: |bytes| memcached::check(Protocol::Text, bytes),
    heap: (3 << 20, 64),
};

fn seeds() -> Vec<Vec<u8>> {
    memcached::seeds([
        "ms k 2 T90 F3 c k Oa\r\nhi\r\nmg k v t s f l h c k u Ob\r\nme k\r\nmn\r\n",
        "ms YQpi 1 b k\r\nx\r\nmg YQpi b k v\r\nme YQpi b\r\nmd YQpi b k q\r\n",
        "mg k b\r\nmd -YQ== b\r\n",
        "mg k N30 v\r\nmg k R60 T5 t\r\nmd k I T9\r\nmg k c Pa Lb\r\nms k 1 C1 I\r\nx\r\n",
        "ma k N0 J9 v\r\nma k D18446744073709551615 M+ t c v\r\nma k MD C2 T1 q\r\n",
        "ms k 1 ME\r\na\r\nms k 1 MA C1\r\nb\r\nms k 1 MP\r\nc\r\nms k 1 MR q\r\nd\r\nmd k C4\r\n",
        "ms k 1073741000\r\n",
        &format!("ms k 1000 q\r\n{}\r\nmg k v\r\n", "v".repeat(1000)),
        &format!("mg {} b k N0 O{}\r\n", "QUJD".repeat(62), "o".repeat(31)),
    ])
}
