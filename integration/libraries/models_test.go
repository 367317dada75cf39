package libraries

import (
	"math/big"
	"net/netip"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/redis/go-redis/v9"
	"github.com/shopspring/decimal"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"gorm.io/datatypes"
	"gorm.io/gorm"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

type (
	money    struct{ cents int64 }
	settings struct {
		Theme string
		Limit money
	}
	gormProduct struct {
		gorm.Model
		ID       datatypes.UUID
		Price    money
		Settings datatypes.JSONType[settings]
		Shared   datatypes.JSONType[*settings]
		Sizes    datatypes.JSONSlice[string]
		Extra    datatypes.JSONMap
		Raw      datatypes.JSON
		Day      datatypes.Date
		Opens    datatypes.Time
		Link     datatypes.URL
	}
	pgxRow struct {
		ID     pgtype.UUID
		Total  pgtype.Numeric
		At     pgtype.Timestamptz
		Period pgtype.Range[pgtype.Int8]
		Grid   pgtype.Array[pgtype.Text]
		Labels pgtype.Hstore
		Took   pgtype.Interval
	}
)

// feed has messages in each kind of place, and embeds one, whose methods know nothing of the other fields.
type feed struct {
	*structpb.Value
	List   []*structpb.Value
	ByName map[string]*structpb.Value
	held   any
	price  money
}

func (f *feed) equal(other any) bool {
	g := other.(*feed)
	held, _ := f.held.([]*structpb.Value)
	return proto.Equal(f.Value, g.Value) && f.price == g.price && len(f.List) == 3 && f.List[1] == nil &&
		proto.Equal(f.List[0], g.List[0]) && proto.Equal(f.List[2], g.List[2]) && proto.Equal(f.ByName["a"], g.ByName["a"]) &&
		len(held) == 1 && proto.Equal(held[0], g.held.([]*structpb.Value)[0])
}

// feeds keeps same from taking a feed for a message.
type feeds []*feed

func (f feeds) equal(other any) bool { return len(f) == 1 && f[0].equal(other.(feeds)[0]) }

func TestModelsAreCachedAsTheyAre(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{Addr: testenv.AnyRedis(t)})
	t.Cleanup(func() { _ = rdb.Close() })
	now := time.Unix(1_790_000_000, 0).UTC()
	total := pgtype.Numeric{Int: big.NewInt(1999), Exp: -2, Valid: true}
	text := structpb.NewStringValue("text")
	document, _ := structpb.NewValue(map[string]any{"a": []any{1, nil, "b"}})
	unknownFields := timestamppb.New(now)
	unknownFields.ProtoReflect().SetUnknown([]byte{0x78, 1})
	protobuf := corral.WithTypeCodec(proto.Marshal, proto.Unmarshal)
	for name, test := range map[string]func(*testing.T){
		"GORM": survives(rdb, gormProduct{
			ID: datatypes.NewUUIDv4(), Price: money{1999}, Settings: datatypes.NewJSONType(settings{"dark", money{5}}),
			Shared: datatypes.NewJSONType(&settings{Theme: "light"}), Sizes: []string{"S"}, Extra: datatypes.JSONMap{"a": 1.5},
			Raw: []byte("{}"), Day: datatypes.Date(now), Opens: datatypes.NewTime(9, 0, 0, 0), Link: datatypes.URL{Host: "example.com"},
		}),
		"pgx": survives(rdb, pgxRow{
			ID: pgtype.UUID{Bytes: uuid.New(), Valid: true}, Total: total, At: pgtype.Timestamptz{Time: now, Valid: true},
			Period: pgtype.Range[pgtype.Int8]{Lower: pgtype.Int8{Int64: 1, Valid: true}, UpperType: pgtype.Unbounded},
			Grid:   pgtype.Array[pgtype.Text]{Elements: []pgtype.Text{{String: "a"}}}, Labels: pgtype.Hstore{"a": nil, "b": new("c")},
		}),
		"a row as a map": survives(rdb, map[string]any{
			"total": total, "id": uuid.New(), "raw id": [16]byte{1}, "ids": []uuid.UUID{{1}}, "price": decimal.New(5, -1),
			"net": netip.MustParsePrefix("192.0.2.0/24"), "took": pgtype.Interval{Days: 1}, "list": []any{&total},
		}),
		"message without a codec": survives(rdb, unknownFields),
		"messages with a codec": survives(rdb, feeds{{
			text, []*structpb.Value{document, nil, {}}, map[string]*structpb.Value{"a": document}, []*structpb.Value{text}, money{1999},
		}}, protobuf),
		"extensible message": survives(rdb, &descriptorpb.FieldOptions{Packed: new(true)}, protobuf),
	} {
		t.Run(name, test)
	}
}
