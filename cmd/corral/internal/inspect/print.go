package inspect

import (
	"fmt"
	"io"

	"github.com/corral/corral/cmd/corral/internal/show"
)

var meanings = map[Kind]string{
	Absent:      "absent: it was never cached, or has expired or been invalidated. An entry's key is corral:NAME:{}:KEY, or PREFIXcorral:NAME:KEY",
	Foreign:     "not corral's",
	Bookkeeping: "corral's bookkeeping, not an entry",
	Damaged:     "damaged, or of another format version: the next read is a miss and repairs it",
	TooLarge:    "too large to fetch and decode",
	Loading:     "loading: there is a mutex, and no value yet",
	Marker:      "a marker, with no value",
	Value:       "value",
	Null:        "null: the row does not exist",
}

// Print writes the report for a person.
func (r *Report) Print(w io.Writer) {
	line := func(label, text string) { show.Paragraph(w, fmt.Sprintf("%-17s", label), text) }
	fmt.Fprintf(w, "%-17s%s\n", "Key", r.Key) // unwrapped, with its spaces
	line("Node", r.Node)
	line("Kind", meanings[r.Kind])
	if r.Kind == Absent {
		return
	}
	if r.Mutex == nil {
		line("Redis type", r.RedisType)
	}
	if r.RedisType == "string" {
		line("Size", show.Count(r.Bytes)+" bytes")
	}
	for i, record := range r.Records {
		if i > 0 {
			line("Other shape", meanings[record.Kind]+", kept for the instances of another build")
		}
		record.print(line, i > 0)
	}
	line("Physical expiry", when(r.PhysicalExpiryMS))
	if r.Mutex != nil {
		r.Mutex.print(line)
	}
}

func (r *Record) print(line func(label, text string), nested bool) {
	indent := ""
	if nested {
		indent = "  "
	}
	if r.Kind == Value {
		payload := show.Count(r.PayloadBytes) + " bytes"
		if r.Compressed {
			payload += " compressed"
		}
		line(indent+"Payload", payload+", shape "+r.Shape)
	}
	if r.AgeMS < 0 {
		line(indent+"Age", "unknown: the writer's clock is at least "+show.Span(-r.AgeMS)+" ahead of this machine's")
	} else {
		line(indent+"Age", show.Span(r.AgeMS))
	}

	line(indent+"Logical expiry", when(&r.LogicalExpiryMS)+" ("+r.state()+")")
	if r.Reason != "" {
		line(indent+"Reason", r.Reason)
	}
}

func (r *Record) state() string {
	switch {
	case r.State == Fresh:
		return "fresh"
	case r.State == Unknown:
		return "unknown whether it is still served"
	case r.State != Stale:
		return string(r.State) + ": the next read reloads it"
	case r.ServedUntilMS == nil:
		return "stale, and served until it is rebuilt"
	default:
		return "stale, and served for " + show.Span(*r.ServedUntilMS) + " more while it is rebuilt"
	}
}

func (m *Mutex) print(line func(label, text string)) {
	switch {
	case !m.Held:
		line("Mutex", "free")
	case m.Revoked:
		line("Mutex", "revoked by Clear or InvalidateTags: the next load takes it over")
	case m.LeaseEndsMS <= 0:
		line("Mutex", "abandoned: the lease ended "+when(&m.LeaseEndsMS)+", and the next load takes it over")
	case m.Waiters:
		line("Mutex", "held, with other instances waiting; the lease ends "+when(&m.LeaseEndsMS)+" unless renewed")
	default:
		line("Mutex", "held; the lease ends "+when(&m.LeaseEndsMS)+" unless renewed")
	}
	if m.Failures > 0 {
		text := fmt.Sprintf("%d in a row", m.Failures)
		if m.NextTryMS > 0 {
			text += "; the next try is " + when(&m.NextTryMS)
		}
		line("Failed loads", text)
	}
	if m.ReplicaLagMS > 0 {
		line("Recent write", "a replica may lack it for "+show.Span(m.ReplicaLagMS)+" more; what is loaded meanwhile is kept no longer")
	}
}

func when(ms *int64) string {
	switch {
	case ms == nil:
		return "never"
	case *ms > 0:
		return "in " + show.Span(*ms)
	default:
		return show.Span(-*ms) + " ago"
	}
}
