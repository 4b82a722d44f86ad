# shellcheck shell=bash
# The setting for the commands of the release's manual. release.py explains the lines with an at sign.
# Each `try_` function runs in a session of its own.

@omits deployment#2 deployment#3 deployment#4 deployment#5 snp#1: they need SEV-SNP hardware
@omits deployment#1 deployment#8 deployment#9: they install the systemd unit, which has tests of its own
@omits host#2 vault#5 CONTRIBUTING#1 fuzzing#1 limits#1 limits#2 performance#1 performance#2: they are for maintainers
@omits proof-format#2 protocol#1 runbook#1 server#4 snp#2 vault#2: they run the project's own tests

mount -t tmpfs none /var/lib
mount -t tmpfs none /mnt
mount -t tmpfs none /run
mkdir /mnt/ssd /run/kvsev
echo 127.0.0.1 localhost a b c cache.example host.example root.example HOST >hosts
mount --bind hosts /etc/hosts
umask 077

# The manual has a terminal for each server. Here they run in the background.
servers=()
kvsev() {
    if [[ $1 != @(serve|host) || $* == *" -d "* ]]; then
        command kvsev "$@"
        return
    fi
    : >"$1.log"
    (exec kvsev "$@" &>>"$1.log") &
    servers+=($!)
    until grep -qE 'listening on|^keeper |waiting for' "$1.log"; do
        kill -0 $! || { cat "$1.log"; false; }
        sleep 0.05
    done
}

# The last server that was started must still run, and must end cleanly.
stop() {
    kill "${servers[-1]}"
    wait "${servers[-1]}"
    unset 'servers[-1]'
}

logged() { grep -hoP -- "$1\K[0-9a-f]{64}" ./*.log | head -n 1; }

certificate() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=localhost -keyout "$1" -out "$2" "${@:3}"
}

start_etcd() {
    certificate ca.key etcd-ca.pem
    certificate etcd.key etcd.pem -CA etcd-ca.pem -CAkey ca.key -subj /CN=etcd \
        -addext subjectAltName=DNS:a,DNS:b,DNS:c,IP:127.0.0.1 -addext basicConstraints=CA:FALSE
    etcd --cert-file etcd.pem --key-file etcd.key \
        --listen-client-urls https://127.0.0.1:2379 --advertise-client-urls https://127.0.0.1:2379 2>etcd.out &
    until curl -fs --cacert etcd-ca.pem https://a:2379/health; do sleep 0.1; done
}

try_readme() {
    @breaks `kvsev attack` and `kvsev demo` run a second program
    @README#1 | cargo run --release -- => kvsev | cargo test --workspace => :
    # .ci/installs installs it.
    @README#3 | cargo install => :
    complete -p kvsev
    @performance#3 | kvsev bench => kvsev bench --seconds 0.05 --pairs 100 | kvsev bench --seconds 0.05 --pairs 100 --memcached => kvsev serve -p 11311; kvsev bench --seconds 0.05 --pairs 100 --memcached
}

try_server() {
    {
        @server#1
    } >replies
    grep hello replies
    stop
    certificate server.key server.pem
    cp server.pem clients.pem
    @server#2
    stop
    @tiered#2
    stop
    @breaks `Builder::build` and `kvsev serve` never create a store.
    @server#3 | kvsev serve => kvsev init --data-dir data --owner-key owner.key --host unix:host.sock; kvsev serve
    stop
    @vault#4
    stop
}

try_client() {
    @client#1 | & => | 91c4… => $(logged 'test-root-sha256 ') | 5be0… => $(logged '--store ') | e27a… => $(logged 'vm-root-sha256 ')
    stop
    id=$(logged '--store ')
    @client#3 | 5be0… => $id | --measurement … => --danger-test-root-sha256 $(logged 'test-root-sha256 ')
    stop
}

try_daemon() {
    @daemon#1
    stop
    @daemon#2 | shop.pem => certs/shop.pem | SP_ROOT => $(logged sha256:)
    stop
    stop
    rm -r certs
    @deployment#7
    kvsev host --listen tls:0.0.0.0:7443 --credentials certs/daemon.pem
    @deployment#10 | shop.pem => certs/shop.pem | SP_ROOT => $(logged sha256:)
    stop
}

try_witness() {
    start_etcd
    kvsev keygen owner.key
    @breaks `Builder::build` and `kvsev serve` never create a store.
    @witness#1 | kvsev serve => kvsev init
    @witness#1
    stop
    cat >nutcracker.yml <<'END'
    @sharding#2
END
    @sharding#1 | kvsev serve => kvsev init --data-dir shard$n --owner-key shard$n.key --witness etcd://a:2379/shard$n --witness-ca etcd-ca.pem; kvsev serve | nutcracker -c => nutcracker -d -c
    until printf 'set motd 0 0 2\r\nhi\r\n' | nc -q 1 127.0.0.1 11211 | grep STORED; do sleep 0.1; done
}

try_evidence() {
    NONCE=$(openssl rand -hex 32)
    IMAGE=$("$TARGET/debug/examples/evidence" "$NONCE")
    # No hardware signed this report.
    @verifier#1 | --vek => --chain ask.der --danger-test-root root.der --vek
    cat >policy.toml <<'END'
    @verifier#3
END
    status=0
    kvsev verify report.bin --vek vcek.der --policy policy.toml || status=$?
    [ $status = 1 ]
}

try_rustdoc() { rustdoc --test --edition 2024 "${rustc_flags[@]}" rustdoc.rs; }

try_snippets() {
    start_etcd
    kvsev host-certs . --daemon root.example --client shop
    kvsev host --listen unix:host.sock --listen tls:0.0.0.0:7443 --credentials daemon.pem --sp-key sp.key
    certificate tls.pem tls.pem
    kvsev serve -Z -o ssl_chain_cert=tls.pem
    "$TARGET/debug/examples/evidence" "$(printf %064d 0)" >measurement
    SP_ROOT=$(logged sha256:) SERVER_ROOT=$(logged 'test-root-sha256 ') STORE=$(logged '--store ') VM_ROOT=$(logged 'vm-root-sha256 ') \
        rustdoc --test --edition 2024 "${rustc_flags[@]}" snippets.rs

    # One of them has made the receipt.
    read -r ID PIN NONCE <receipt.txt
    @receipts#2
}

try_examples() {
    git -C "$CLONE" archive "$commit" examples snp-host/examples crates/{kvsev-lab,snp-guest}/examples | tar -x
    build bank examples/src/bin/bank/main.rs
    build threads examples/src/bin/threads.rs
    CARGO_BIN_EXE_bank=$PWD/bank CARGO_BIN_EXE_threads=$PWD/threads build tests --test examples/tests/examples/main.rs
    ./tests
    build rollback crates/kvsev-lab/examples/rollback.rs
    ./rollback
    build vmm examples/vmm/src/main.rs
    @integrators#1 | cargo run -p kvsev-example-vmm => ./vmm

    # The release's notary, as a package of a user's own.
    @omits host#3 host#5: the notary is such a program, and is built and run here
    mkdir -p payload/src/bin
    cp crates/snp-guest/examples/notary.rs payload/src/bin/my-payload.rs
    cp "$CLONE/Cargo.lock" payload
    cd payload
    printf '[package]\nname = "my-package"\nedition = "2024"\n' >Cargo.toml
    cargo add --offline --path "$CLONE/crates/snp-abi"
    cargo add --offline --path "$CLONE/crates/snp-guest"
    cargo add --offline zerocopy@0.8
    @host#4 | crates/ => CARGO_TARGET_DIR=$TARGET $CLONE/crates/
    build own_payload ../snp-host/examples/own_payload.rs
    ./own_payload my.img
}
