package main

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"strings"
	"time"
	"unsafe"

	rediscache "github.com/go-redis/cache/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
	zerocache "github.com/zeromicro/go-zero/core/stores/cache"
	zeroredis "github.com/zeromicro/go-zero/core/stores/redis"
	"github.com/zeromicro/go-zero/core/syncx"
)

// storing returns an instance's stored function, for a peer that keeps nothing but the encoded value.
func (t table[K, V]) storing(keys []string, marshal func(any) ([]byte, error)) func(int) (string, []byte, error) {
	return func(i int) (string, []byte, error) {
		data, err := marshal(t.build(stamp{id: int64(i)}))
		return keys[i], data, err
	}
}

func (t table[K, V]) rueidisAside(s site) (*instance, error) {
	option := rueidis.ClientOption{InitAddress: s.addrs, PipelineMultiplex: -1}
	setup := codecName + "; one pipelined connection; "
	if s.callers >= 256 {
		option.MaxFlushDelay = 20 * time.Microsecond // measures faster with many callers
		setup += "MaxFlushDelay 20 µs; "
	}
	switch {
	case s.local:
		setup += "client-side cache on"
	case s.tracking:
		option.CacheSizeEachConn = 1
		setup += "client-side cache of 1 byte, since its invalidations are what wakes waiters"
	default:
		option.DisableCache = true
		setup += "client-side cache off"
	}
	client, err := rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: option})
	if err != nil {
		return nil, err
	}
	keys, ttl := t.texts(s), s.lifetime()
	in := t.reading(setup, func(ctx context.Context, i int) (v V, err error) {
		text, err := client.Get(ctx, ttl, keys[i], func(context.Context, string) (string, error) {
			data, err := encode(t.build(s.db.load(i)))
			return rueidis.BinaryString(data), err
		})
		if err == nil {
			err = decode(bytesOf(text), &v)
		}
		return v, err
	})
	in.remove = func(ctx context.Context, i int) error { return client.Del(ctx, keys[i]) }
	in.stored, in.close = t.storing(keys, encode), client.Close
	return in, nil
}

// bytesOf spares a peer the copy of a reply that it only decodes.
func bytesOf(text string) []byte { return unsafe.Slice(unsafe.StringData(text), len(text)) }

func (t table[K, V]) goRedisCache(s site) (*instance, error) {
	client, commands, setup, err := s.peerRedis()
	if err != nil {
		return nil, err
	}
	keys, ttl := t.texts(s), s.lifetime()
	options := &rediscache.Options{Redis: commands, Marshal: encode, Unmarshal: decode}
	if s.local {
		options.LocalCache = rediscache.NewTinyLFU(s.localEntries(), ttl)
		setup += "; TinyLFU"
	}
	if s.getFirst {
		setup += "; a plain Get before it, which joins no other read"
	}
	cache := rediscache.New(options)
	in := t.reading("Once; "+codecName+"; "+setup, func(ctx context.Context, i int) (v V, err error) {
		if s.getFirst && cache.Get(ctx, keys[i], &v) == nil {
			return v, nil
		}
		err = cache.Once(&rediscache.Item{Ctx: ctx, Key: keys[i], Value: &v, TTL: ttl,
			Do: func(*rediscache.Item) (any, error) { return t.build(s.db.load(i)), nil }})
		return v, err
	})
	in.remove = func(ctx context.Context, i int) error { return cache.Delete(ctx, keys[i]) }
	in.stored, in.close = t.storing(keys, encode), func() { client.Close() }
	return in, nil
}

var (
	errNoRow = errors.New("no such row")
	// A go-zero Stat runs a goroutine for ever, so all instances share one.
	zeroStat = zerocache.NewStat("bench")
)

func (t table[K, V]) goZero(s site) (*instance, error) {
	// go-zero keeps one client for each spelling of an address. Zeros before the port give an instance its own.
	addrs := make([]string, len(s.addrs))
	for i, addr := range s.addrs {
		host, port, err := net.SplitHostPort(addr)
		if err != nil {
			return nil, err
		}
		addrs[i] = net.JoinHostPort(host, strings.Repeat("0", s.member)+port)
	}
	conf := zeroredis.RedisConf{
		Host: strings.Join(addrs, ","), Type: zeroredis.NodeType, PingTimeout: 10 * time.Second,
		DisableIdentity: true, // before 7.2 Redis refuses CLIENT SETINFO, which trips go-zero's breaker
	}
	if s.topology == threeShards {
		conf.Type = zeroredis.ClusterType
	}
	client, err := zeroredis.NewRedis(conf)
	if err != nil {
		return nil, err
	}
	cache := zerocache.NewNode(client, syncx.NewSingleFlight(), zeroStat, errNoRow, zerocache.WithExpiry(s.lifetime()))
	keys := t.texts(s)
	in := t.reading("TakeCtx, logging off; it fixes the codec (encoding/json) and the client's options",
		func(ctx context.Context, i int) (v V, err error) {
			err = cache.TakeCtx(ctx, &v, keys[i], func(any) error {
				v = t.build(s.db.load(i))
				return nil
			})
			return v, err
		})
	in.remove = func(ctx context.Context, i int) error { return cache.DelCtx(ctx, keys[i]) }
	in.stored = t.storing(keys, json.Marshal)
	in.close = func() {} // its clients cannot be closed
	return in, nil
}

// mget is batch cache-aside as written by hand. Like GetMany, it returns a map.
func (t table[K, V]) mget(s site) (*instance, error) {
	marshal, unmarshal, codec := json.Marshal, json.Unmarshal, "encoding/json"
	if s.fastCodec {
		marshal, unmarshal, codec = encode, decode, codecName
	}
	client, keys := s.goRedis(0), t.texts(s)
	getRange := func(ctx context.Context, from, to int) (map[string]V, error) {
		replies, err := client.MGet(ctx, keys[from:to]...).Result()
		if err != nil {
			return nil, err
		}
		values := make(map[string]V, len(replies))
		var v, none V
		for n, reply := range replies {
			key := keys[from+n]
			if text, hit := reply.(string); hit {
				v = none
				err = unmarshal(bytesOf(text), &v)
			} else {
				v = t.build(s.db.load(from + n))
				var data []byte
				data, err = marshal(v)
				if err == nil {
					err = client.Set(ctx, key, data, s.lifetime()).Err()
				}
			}
			if err != nil {
				return nil, err
			}
			values[key] = v
		}
		return values, nil
	}
	in := t.reading("one MGET; "+codec+"; go-redis defaults", func(ctx context.Context, i int) (V, error) {
		values, err := getRange(ctx, i, i+1)
		return values[keys[i]], err
	})
	in.readRange = func(ctx context.Context, from, to int) error {
		values, err := getRange(ctx, from, to)
		if err != nil {
			return err
		}
		return checkRange(values, keys, from, to, t.inspect)
	}
	in.stored, in.close = t.storing(keys, marshal), func() { client.Close() }
	return in, nil
}
