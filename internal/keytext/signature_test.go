package keytext_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

func signature[K comparable](t *testing.T, custom func(K) string) uint64 {
	t.Helper()
	return encoderOf(t, custom).Signature()
}

func TestSignatureFollowsEncoding(t *testing.T) {
	// The signatures in a group agree, and no two groups do.
	groups := [][]uint64{
		{
			signature[int64](t, nil), signature[int8](t, nil), signature[uint64](t, nil), signature[userID](t, nil),
			signature(t, strconv.Itoa),
		},
		{signature(t, func(k int64) string { return strconv.FormatInt(k, 16) })},
		{signature(t, func(k int) string { return fmt.Sprintf("%03d", k) })},
		{signature[string](t, nil), signature[folded](t, nil), signature(t, strings.Clone)},
		{signature(t, strings.ToLower)},
		{signature(t, strings.ToUpper)},
		{signature(t, strings.TrimSpace)},
		{signature[[16]byte](t, nil)},
		{
			signature[tenantKey](t, nil), signature[struct{ tenantKey }](t, nil),
			signature(t, func(k tenantKey) string { return fmt.Sprint(k.tenant, ":", k.ID) }),
		},
		{signature[struct{ A, B int }](t, nil), signature[struct{ a, b uint32 }](t, nil)},
		{signature[struct{ B, A int }](t, nil)},
		{signature[struct{ A, B bool }](t, nil)},
		{signature[struct{ B, A bool }](t, nil)},
		{signature[struct{ From, To tenantKey }](t, nil)},
		{signature[struct{ To, From tenantKey }](t, nil)},
		{signature[netip.Addr](t, nil), signature(t, netip.Addr.String)},
		{signature(t, func(k netip.Addr) string { return k.Next().String() })},
		{signature[time.Time](t, nil), signature[day](t, nil)},
		{signature(t, func(k time.Time) string { return k.Format(time.RFC3339Nano) })},
		{signature(t, func(k int) string { return strings.Repeat("a", k-60) })}, // panics on some samples
		{signature(t, func(k int) string { return strings.Repeat("b", k-60) })},
	}
	first := map[uint64]int{}
	for i, group := range groups {
		if slices.Min(group) != slices.Max(group) {
			t.Errorf("group %d disagrees: %x", i, group)
		}
		if j, ok := first[group[0]]; ok {
			t.Errorf("groups %d and %d agree", j, i)
		}
		first[group[0]] = i
	}
}

// Processes of different builds compare these.
func TestStoredSignatures(t *testing.T) {
	got := []uint64{
		signature[int64](t, nil), signature[string](t, nil), signature[[16]byte](t, nil), signature[tenantKey](t, nil),
		signature[stamped](t, nil), signature[netip.Addr](t, nil),
	}
	want := []uint64{
		0x35c2b8febdf0b964, 0x5ef8bf98e8863a28, 0xad94429530e11133, 0x1ee4275ec0cf2baf, 0xedcfec9db4088127, 0x83d54e81cedb1ee0,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
}
