package invalidate

import (
	"fmt"
	"io"
	"slices"

	"github.com/corral/corral/cmd/corral/internal/show"
)

const maxShown = 200

// Report is the outcome of a request. All its text is safe to print.
type Report struct {
	Name   string `json:"name"`
	Prefix string `json:"prefix,omitempty"`
	Kind   Kind   `json:"kind"`
	// Known says that a fleet has the name. If so, the invalidation was delivered.
	Known   bool     `json:"known"`
	Results []Result `json:"results,omitempty"`
}

// Result is about one key or tag.
type Result struct {
	Text string `json:"text"`
	// Found says that Redis had the key's entry, or the tag's generation.
	Found bool `json:"found"`
	// Doubt is why one that was not found looks mistyped.
	Doubt string `json:"doubt,omitempty"`
}

// OK reports that the invalidation was delivered, and that nothing looks mistyped.
func (r *Report) OK() bool {
	return r.Known && !slices.ContainsFunc(r.Results, func(result Result) bool { return result.Doubt != "" })
}

// Print writes the report for a person.
func (r *Report) Print(w io.Writer) {
	name := fleetName(r.Prefix, r.Name)
	switch {
	case !r.Known:
		show.Paragraph(w, "", "No fleet of Loaders on this Redis has the name "+name+", so nothing was invalidated. "+
			"Check the name and its case, --prefix, the address and the database number.")
		return
	case r.Kind == All:
		fmt.Fprintf(w, "Invalidated every key of %s on all instances.\n", name)
		return
	}
	noun, advice := "key", "Either it was not cached, or that is not its key text, which is the last part of its Redis key."
	if r.Kind == Tags {
		noun, advice = "tag", "Either no cached key had it, or WithTags spells it differently."
	}
	found := 0
	for _, result := range r.Results {
		switch {
		case result.Found:
			found++
		case result.Doubt != "":
			fmt.Fprintf(w, "The %s '%s' was not in Redis, and looks mistyped: %s.\n", noun, result.Text, result.Doubt)
		default:
			fmt.Fprintf(w, "The %s '%s' was not in Redis. %s\n", noun, result.Text, advice)
		}
	}
	if len(r.Results) > 1 {
		noun += "s"
	}
	fmt.Fprintf(w, "Invalidated %s %s of %s on all instances; Redis had %s.\n", show.Count(len(r.Results)), noun, name, show.Count(found))
}

func quote(text string) string { return "'" + show.Text(text, maxShown) + "'" }

func fleetName(prefix, name string) string {
	if prefix == "" {
		return quote(name)
	}
	return quote(name) + " under the prefix " + quote(prefix)
}
