//! Debian's `memcached-tool`.

use std::process::Command;

use super::support::*;

fn tool(server: &Running, mode: &str) -> String {
    let mut command = Command::new("timeout");
    command.args(["100", "perl", "/usr/share/memcached/scripts/memcached-tool"]);
    let output = command.args([&server.address(), mode]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs memcached"]
fn a_dump_loads_into_memcached_and_back() {
    let (first, memcached, second) = (serve(""), reference(), serve(""));
    first.ask("set a/%b 7 2000000000 4\r\nx\r\ny\r\nset empty 0 0 0\r\n\r\nset é 0 0 1\r\n1\r\n");
    assert_eq!(tool(&first, "keys").lines().count(), 3);
    for (from, to) in [(&first, &memcached), (&memcached, &second)] {
        // memcached's crawler may be busy, or may miss an item that is on the move.
        let dump =
            eventually(|| Some(tool(from, "dump")).filter(|it| it.matches("add ").count() == 3));
        assert_eq!(to.ask(&dump), "STORED\r\n".repeat(3));
    }
    let get = "get a/%b empty é\r\n";
    assert_eq!(second.ask(get), first.ask(get));
    assert_eq!(tool(&second, "keys").matches(" exp=-1 ").count(), 2);
}

#[test]
#[ignore = "needs memcached"]
fn it_ends_at_once_where_dumps_are_forbidden() {
    let server = serve("-X");
    server.ask("set k 0 0 1\r\nx\r\n");
    assert_eq!(tool(&server, "keys") + &tool(&server, "dump"), "");
}
