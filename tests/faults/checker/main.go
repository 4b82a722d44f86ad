// Command checker asks Porcupine whether a history of memcached operations is linearizable.
//
// It reads one JSON operation from each line of its input. It exits with 0 if
// Porcupine accepts the history, 1 if it rejects it, and 2 if there is no verdict.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"sort"
	"time"

	"github.com/anishathalye/porcupine"
)

const patienceForEachKey = 2 * time.Minute

// An operation's Value is what it wrote or read. The empty string stands for no item.
type operation struct {
	Server   string `json:"server"`
	Verb     string `json:"verb"`
	Key      string `json:"key"`
	Value    string `json:"value"`
	Expected string `json:"expected,omitempty"` // The value whose CAS id a cas sent.
	Outcome  string `json:"outcome"`            // The reply, or "read", "refused" or "unknown".
	Call     int64  `json:"call"`
	Return   int64  `json:"return"`
}

// apply is one key of a memcached server. It gives the reply, and what the key holds afterwards.
func apply(held string, op operation) (string, string) {
	switch {
	case op.Verb == "get" && op.Value == held:
		return "read", held
	case op.Verb == "get":
		return "another value", held
	case op.Verb == "set":
		return "STORED", op.Value
	case held == "":
		return "NOT_FOUND", held
	case op.Verb == "delete":
		return "DELETED", ""
	case op.Expected == held:
		return "STORED", op.Value
	default:
		return "EXISTS", held
	}
}

var model = porcupine.Model{
	Init: func() any { return "" },
	Step: func(held, input, _ any) (bool, any) {
		op := input.(operation)
		reply, next := apply(held.(string), op)
		return op.Outcome == reply || op.Outcome == "unknown", next
	},
}

// read gives each key's operations. A refused one is left out, so that nothing explains its effect.
// A write with an unknown outcome never returns, so it may take effect at any later time, or last of all.
func read(input io.Reader) (map[string][]porcupine.Operation, error) {
	keys := map[string][]porcupine.Operation{}
	for decoder := json.NewDecoder(input); ; {
		var op operation
		if err := decoder.Decode(&op); err == io.EOF {
			break
		} else if err != nil {
			return nil, err
		}
		if op.Verb != "get" && op.Verb != "set" && op.Verb != "cas" && op.Verb != "delete" {
			return nil, fmt.Errorf("no such verb: %q", op.Verb)
		}
		if op.Outcome == "refused" || op.Outcome == "unknown" && op.Verb == "get" {
			continue
		}
		if op.Outcome == "unknown" {
			op.Return = math.MaxInt64
		}
		keys[op.Key] = append(keys[op.Key], porcupine.Operation{Input: op, Call: op.Call, Return: op.Return})
	}
	if len(keys) == 0 {
		return nil, errors.New("the history is empty")
	}
	return keys, nil
}

// explain shows the end of the longest order that Porcupine found, and the operation that cannot follow it.
func explain(out io.Writer, history []porcupine.Operation, info porcupine.LinearizationInfo) {
	var longest []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	placed := map[int]bool{}
	for at, id := range longest {
		placed[id] = true
		if at >= len(longest)-4 {
			fmt.Fprintf(out, "  after   %+v\n", history[id].Input)
		}
	}
	stuck := -1
	for id, op := range history {
		if !placed[id] && (stuck < 0 || op.Return < history[stuck].Return) {
			stuck = id
		}
	}
	fmt.Fprintf(out, "  not     %+v\n", history[stuck].Input)
}

// check takes the keys one by one: a history is linearizable exactly if each key's is.
func check(input io.Reader, out io.Writer, patience time.Duration) int {
	keys, err := read(input)
	if err != nil {
		fmt.Fprintln(out, err)
		return 2
	}
	names, count := []string{}, 0
	for name, history := range keys {
		names, count = append(names, name), count+len(history)
	}
	sort.Slice(names, func(a, b int) bool { return keys[names[a]][0].Call < keys[names[b]][0].Call })
	for _, name := range names {
		switch verdict, info := porcupine.CheckOperationsVerbose(model, keys[name], patience); verdict {
		case porcupine.Illegal:
			fmt.Fprintf(out, "Porcupine rejects the history of %s:\n", name)
			explain(out, keys[name], info)
			return 1
		case porcupine.Unknown:
			fmt.Fprintf(out, "Porcupine has no verdict on %s after %v.\n", name, patience)
			return 2
		}
	}
	fmt.Fprintf(out, "Porcupine accepts %d operations on %d keys.\n", count, len(keys))
	return 0
}

func main() {
	os.Exit(check(os.Stdin, os.Stdout, patienceForEachKey))
}
