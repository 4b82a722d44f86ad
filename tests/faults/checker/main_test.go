package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"
)

// verdict checks steps of the form "VERB VALUE OUTCOME [EXPECTED]", each of which ends before the next begins.
func verdict(steps string, patience time.Duration) int {
	var lines bytes.Buffer
	for at, step := range strings.Split(steps, ", ") {
		words := append(strings.Fields(step), "")
		json.NewEncoder(&lines).Encode(operation{
			Verb: words[0], Key: "k", Value: strings.Trim(words[1], "-"), Outcome: words[2], Expected: words[3],
			Call: int64(2 * at), Return: int64(2*at + 1),
		})
	}
	return check(&lines, io.Discard, patience)
}

func TestVerdicts(t *testing.T) {
	for name, it := range map[string]struct {
		steps string
		want  int
	}{
		"every reply":          {"cas a NOT_FOUND z, set b STORED, cas c EXISTS z, cas d STORED b, get d read, delete - DELETED, delete - NOT_FOUND, get - read", 0},
		"unknown, never done":  {"set a STORED, set b unknown, get a read", 0},
		"unknown, done late":   {"set a unknown, set b STORED, get b read, get a read", 0},
		"stale read":           {"set a STORED, set b STORED, get a read", 1},
		"lost write":           {"set a STORED, get - read", 1},
		"lost delete":          {"set a STORED, delete - DELETED, get a read", 1},
		"refused, yet done":    {"set a STORED, set b refused, get b read", 1},
		"unknown, then undone": {"set a STORED, set b unknown, get b read, get a read", 1},
		"unknown, done twice":  {"set a unknown, get a read, set b STORED, get a read", 1},
		"two winners of a cas": {"set a STORED, cas b STORED a, cas c STORED a", 1},
		"unknown cas, no base": {"set a STORED, cas b unknown z, get b read", 1},
		"nothing was answered": {"set a refused, get - unknown", 2},
		"no such verb":         {"incr a STORED", 2},
	} {
		if got := verdict(it.steps, time.Minute); got != it.want {
			t.Errorf("%s: got %d, want %d", name, got, it.want)
		}
	}
}

func TestRunningOutOfTimeIsNoVerdict(t *testing.T) {
	steps := ""
	for value := 0; value < 40; value++ {
		steps += fmt.Sprintf("set %d unknown, ", value)
	}
	if got := verdict(steps+"get z read", 20*time.Millisecond); got != 2 {
		t.Errorf("got %d", got)
	}
}
