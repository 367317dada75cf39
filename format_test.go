package corral_test

import (
	"context"
	"encoding/hex"
	"strings"
	"testing"

	"github.com/corral/corral"
)

// storedByVersion1 is all that a Loader of format version 1 left in Redis for two rows, one of them
// tagged and compressed. Every later version must open it.
var storedByVersion1 = map[string]string{
	"corral:golden:{}:1":                "c072012d1724f87463baac2d0000000000002d000000000000000080fd37ddc16dc0000000fcbee832111c053f80fd37ddc16dc0001724f87463baac2d01a2d5a6ae89c1ba238080808080808080108080808080808080100793010791a26162",
	"corral:golden:{}:2":                "c072012d4aabb219eafc5b9f0000000000002d0000000000000000b8e593ddab138b3502008c3df1e673449e0ab8e593ddab138b354aabb219eafc5b9f01a2d5a6ae89e798218080808080808080108080808080808080101291272093020791da138a6162110219007c12",
	"corral:{golden#0}:generation":      "80fd37ddc16dc98b000000000000",
	"corral:{golden#0}:generation:even": "b6eb24222837f0ad000000000000",
}

func TestWhatVersion1StoredOpens(t *testing.T) {
	w := simpleWorld(t)
	for key, text := range storedByVersion1 {
		stored, err := hex.DecodeString(text)
		w.ok(err)
		w.ok(w.admin.Set(ctx, key, stored, 0).Err())
	}
	l := open(t, w.admin, "golden", func(context.Context, int) (row, error) { return row{}, errDown },
		corral.WithLogicalExpiry(corral.Forever),
		corral.WithTags[row](func(id int) []string { return map[int][]string{2: {"even"}}[id] }))
	for id, label := range map[int]string{1: "ab", 2: strings.Repeat("ab", 2501)} {
		r, err := l.Get(ctx, id)
		w.ok(err)
		equal(w, "version", r.Version, 7)
		equal(w, "label", r.Labels[0], label)
	}
}
