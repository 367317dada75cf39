package libraries

import (
	"testing"

	"github.com/google/uuid"

	"github.com/corral/corral/internal/keytext"
)

func encoderOf(t *testing.T, custom func(uuid.UUID) string) *keytext.Encoder[uuid.UUID] {
	t.Helper()
	encoder, err := keytext.New(custom)
	if err != nil {
		t.Fatal(err)
	}
	return encoder
}

func TestUUIDKeys(t *testing.T) {
	const text = "00010203-0405-0607-0809-0a0b0c0d0e0f"
	encoder, key := encoderOf(t, nil), uuid.MustParse(text)
	if got, err := encoder.Append(nil, key); err != nil || string(got) != text {
		t.Errorf("got %q, %v; want %q", got, err, text)
	}
	allocations := testing.AllocsPerRun(100, func() {
		var buffer [64]byte
		_, _ = encoder.Append(buffer[:0], key)
	})
	if allocations > 0 {
		t.Errorf("encoding a UUID allocates %v times", allocations)
	}
}

func TestUUIDSignatures(t *testing.T) {
	const stored = 0xad94429530e11133 // as for [16]byte; processes of different builds compare it
	for _, custom := range []func(uuid.UUID) string{nil, uuid.UUID.String} {
		if got := encoderOf(t, custom).Signature(); got != stored {
			t.Errorf("got %#x, want %#x", got, uint64(stored))
		}
	}
	if encoderOf(t, uuid.UUID.URN).Signature() == stored {
		t.Error("URNs have the signature of plain UUIDs")
	}
}
