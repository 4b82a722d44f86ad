//! The text protocol's commands on items and on the server.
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
        "set k 1 0 5\r\nhello\r\nget k l\r\ngets k\r\nbget k\r\ndelete k 0 noreply\r\n",
        "add k 0 100 1\r\n7\r\nincr k 18446744073709551615\r\ndecr k 9 noreply\r\ntouch k -1\r\n",
        "set k 0 0 1\r\na\r\ncas k 0 0 1 1\r\nb\r\nappend k 0 0 1\r\nc\r\nprepend k 0 0 1\r\nd\r\n",
        "replace k 4294967295 2592001 0 noreply\r\n\r\ngat 5 k\r\ngats 0 k k\r\nflush_all 9\r\n",
        "stats\r\nstats settings\r\nstats slabs\r\nstats items\r\nstats sizes\r\nstats reset\r\n",
        "stats detail on\r\nstats detail off\r\nstats detail dump\r\nstats cachedump 1 0\r\n",
        "version\r\nverbosity 1\r\ncache_memlimit 64\r\nrefresh_certs\r\nshutdown graceful\r\n",
        "slabs automove 1\r\nslabs automove ratio 1\r\nslabs reassign 1 2\r\nwatch\r\nquit\r\n",
        "lru tune 1 2 3 4\r\nlru mode flat\r\nlru mode segmented\r\nlru temp_ttl 1\r\n",
        "lru_crawler enable\r\nlru_crawler crawl 1\r\nlru_crawler sleep 1\r\nPOST / HTTP/1.1\r\n",
        "lru_crawler disable\r\nlru_crawler tocrawl 1\r\nlru_crawler metadump all\r\n",
        "set k 0 0 1073741000\r\n",
        &format!("set k 0 0 1000\r\n{}\r\nget k\r\n", "v".repeat(1000)),
        &format!("get {} {}\r\n", "k".repeat(250), "k ".repeat(1100)),
    ])
}
