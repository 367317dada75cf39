// Package libraries tests corral with the types of libraries that its own module must not require.
package libraries

import (
	"context"
	"database/sql"
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
	"github.com/shopspring/decimal"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
	"gorm.io/gorm"

	"github.com/corral/corral"
	"github.com/corral/corral/corraltest"
	"github.com/corral/corral/internal/testenv"
	"github.com/corral/corral/internal/value"
)

// patience is how long a test waits for something that must happen. It is no speed target.
const patience = 15 * time.Second

// The shapes of sqlc's and GORM's models.
type (
	status     string
	nullStatus struct {
		Status status
		Valid  bool
	}
	invoice struct {
		ID      uuid.UUID
		Parent  uuid.NullUUID
		Note    sql.NullString
		Count   sql.NullInt32
		Paid    sql.NullTime
		Rate    sql.Null[float64]
		Status  nullStatus
		Payload json.RawMessage
		Sum     any
		Scan    []byte
	}
	order struct {
		Total    decimal.Decimal
		Discount decimal.NullDecimal
	}
)

// price inherits a marshaler that knows nothing of its currency.
type price struct {
	decimal.Decimal
	Currency string
}

// secretPrice does too, and hides the currency.
type secretPrice struct {
	decimal.Decimal
	currency string
}

// ownPrice overrides what it inherits.
type ownPrice secretPrice

func (p ownPrice) MarshalText() ([]byte, error) { return []byte(p.String() + " " + p.currency), nil }

func (p *ownPrice) UnmarshalText(text []byte) (err error) {
	var amount string
	amount, p.currency, _ = strings.Cut(string(text), " ")
	p.Decimal, err = decimal.NewFromString(amount)
	return err
}

func same(got, want any) bool {
	if message, ok := got.(proto.Message); ok {
		return proto.Equal(message, want.(proto.Message))
	}
	if model, ok := got.(interface{ equal(any) bool }); ok {
		return model.equal(want)
	}
	return reflect.DeepEqual(got, want)
}

// survives checks that a value comes back whole from the load, from Redis and from the local tier.
func survives[V any](rdb *redis.Client, want V, options ...corral.Option[int, V]) func(*testing.T) {
	return func(t *testing.T) {
		t.Parallel()
		load := func(context.Context, int) (V, error) { return want, nil }
		read := func(extra ...corral.Option[int, V]) func() corral.Source {
			l, err := corral.New(rdb, t.Name(), load, append(append(extra, corral.WithRedisTimeout(patience)), options...)...)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = l.Close() })
			return func() corral.Source {
				got, info, err := l.GetInfo(t.Context(), 1)
				if err != nil || !same(got, want) {
					t.Fatalf("from %v: got %v, %v; want %v", info.Source, got, err, want)
				}
				return info.Source
			}
		}
		plain, local := read(), read(corral.WithLocal(10))
		if first, second := plain(), plain(); first != corral.FromLoad || second != corral.FromRedis {
			t.Fatalf("the answers came from %v and %v, want a load and Redis", first, second)
		}
		for end := time.Now().Add(patience); local() != corral.FromLocal; time.Sleep(2 * time.Millisecond) {
			if time.Now().After(end) {
				t.Fatal("never saw a local hit")
			}
		}
	}
}

func TestValuesComeBackWhole(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{Addr: testenv.AnyRedis(t)})
	t.Cleanup(func() { _ = rdb.Close() })
	protobuf := corral.WithCodec(proto.Marshal, proto.Unmarshal)
	for name, test := range map[string]func(*testing.T){
		"UUID":                 survives(rdb, &invoice{ID: uuid.New(), Parent: uuid.NullUUID{UUID: uuid.UUID{9}}}),
		"decimal":              survives(rdb, []order{{Total: decimal.RequireFromString("12.500")}, {}}),
		"inherited marshaler":  survives(rdb, price{decimal.New(5, -1), "EUR"}),
		"hidden currency":      survives(rdb, secretPrice{decimal.New(5, -1), "EUR"}),
		"overridden marshaler": survives(rdb, ownPrice{decimal.New(5, -1), "EUR"}),
		"protobuf":             survives(rdb, wrapperspb.String("protobuf"), protobuf),
		"empty protobuf":       survives(rdb, wrapperspb.String(""), protobuf),
	} {
		t.Run(name, test)
	}
}

func refused[V any](t *testing.T, cause string, options ...corral.Option[int, V]) {
	t.Helper()
	_, err := corral.New(corraltest.New(t), "name", func(context.Context, int) (v V, err error) { return v, nil }, options...)
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("got the error %v, want one that mentions %q", err, cause)
	}
}

func TestNewNamesWhatIsWrong(t *testing.T) {
	refused[order](t, "WithCodec", corral.WithCodec(proto.Marshal, proto.Unmarshal))
	refused[struct{ Tags []*structpb.Value }](t, "value.Tags[] is a protobuf message (structpb.Value) with a oneof")
	refused[struct{ DB *gorm.DB }](t, "value.DB (gorm.DB) holds")
	refused[struct{ conn *pgx.Conn }](t, "value.conn (pgx.Conn) holds")
	refused[struct{ rdb *redis.Client }](t, "value.rdb (redis.Client) holds")
}

func TestShapes(t *testing.T) {
	// This one is in users' Redis servers.
	if got, want := value.Shape[invoice](), uint64(0xe6798e0abc5768c2); got != want {
		t.Errorf("got the shape %#x, want %#x", got, want)
	}
	if value.Shape[*structpb.Struct]() == value.Shape[*structpb.ListValue]() {
		t.Error("two protobuf messages have one shape")
	}
}

func TestImmutable(t *testing.T) {
	if !value.Immutable[uuid.UUID]() {
		t.Error("a UUID is reported mutable")
	}
	if value.Immutable[[1]decimal.Decimal]() {
		t.Error("a decimal is reported immutable")
	}
}
