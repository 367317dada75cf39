package corral_test

import (
	"context"
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/corral/corral"
)

// storedWithDependencies is a page that was built from row 1 of the Loader "part", and that Loader's log.
// Every later version must open it. TERM stands for the term of the server.
var storedWithDependencies = map[string]string{
	"corral:golden:{}:1": "c072012d1724f87463baac2d0000000000002d000000000000000080fd37ddc16dc000" + // the header
		"0000" + "98db98577f78763e" + "80fd37ddc16dc000" + "1724f87463baac2d" + "01a2d5a6ae89" + // flags, copy, shape, stamp, token, start
		"c1ba23" + "808080808080808010" + "808080808080808010" + "35" + // the three lifetimes, and the size of the rest
		"2d" + "000000000000" + // the size of the dependencies, and their hold
		"1122334455667788" + "TERM" + "0000000000000008" + // the log's id, the term and the offset
		"00" + "0470617274" + "08" + "3036d63a69e29242" + // the prefix, the name and the rows
		"93010791a26162", // the value
	"corral:{golden#0}:generation": "80fd37ddc16dc98b000000000000",
	// The row was last invalidated before the offset.
	"corral:{part}:bloom:log": "1122334455667788" + strings.Repeat("30", 16) + "3036d63a69e29242",
}

func TestAStoredDependentOpens(t *testing.T) {
	w := simpleWorld(t)
	parts := open(t, w.admin, "part", w.db.one)
	w.ok(parts.Invalidate(ctx, 2))
	term, err := w.admin.HGet(ctx, "corral:{#0}:server", "term").Int64()
	w.ok(err)
	for key, text := range storedWithDependencies {
		stored, err := hex.DecodeString(strings.ReplaceAll(text, "TERM", fmt.Sprintf("%016x", term)))
		w.ok(err)
		w.ok(w.admin.Set(ctx, key, stored, 0).Err())
	}
	pages := open(t, w.admin, "golden", func(context.Context, int) (row, error) { return row{}, errDown },
		corral.WithLogicalExpiry(corral.Forever))
	for _, invalidated := range []int{2, 1} {
		r, _, err := pages.Peek(ctx, 1)
		w.ok(err)
		equal(w, "version", r.Version, 7)
		w.ok(parts.Invalidate(ctx, invalidated))
	}
	_, err = pages.Get(ctx, 1)
	w.is(err, errDown)
}
