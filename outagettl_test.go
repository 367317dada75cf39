package corral_test

import (
	"testing"
	"time"

	"github.com/corral/corral"
)

func TestCutOffInstanceServesAnOldRowOnlyIfAsked(t *testing.T) {
	w, server := realWorld(t)
	writer := w.instance()
	strict, strictLink := w.proxied(server, corral.WithLocal(10))
	lenient, lenientLink := w.proxied(server, corral.WithLocal(10), corral.WithOutageTTL(time.Hour))
	for _, l := range []*loader{strict, lenient} {
		w.settlesOn(corral.FromLocal, l, 1, 1)
		equal(w, "stale while Redis answers", w.sees(l, 1, 1).Stale, false)
	}
	strictLink.Cut()
	lenientLink.Cut()
	w.ok(writer.Invalidate(ctx, 2)) // waits for both, so that the next write returns at once

	w.sees(strict, 3, 1)
	w.db.write(1, 3)
	w.ok(writer.Invalidate(ctx, 1, 3))
	w.sees(strict, 3, 2)
	w.sees(strict, 1, 2)
	info := w.sees(lenient, 1, 1)
	equal(w, "source", info.Source, corral.FromLocal)
	equal(w, "stale", info.Stale, true)
	equal(w, "stale answers", lenient.Stats().StaleAnswers, 1)
}
