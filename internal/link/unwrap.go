package link

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/redis/go-redis/v9"
)

const maxWrappers = 4

// userClient is the user's go-redis client: exactly one of the two.
type userClient struct {
	single  *redis.Client
	cluster *redis.ClusterClient
}

// unwrap returns the concrete client in rdb. Dialling and routing need it, so a wrapper, such as
// go-redis's auto-pipeliner or a struct that embeds a client, is opened.
func unwrap(rdb redis.UniversalClient) (userClient, error) {
	v := reflect.ValueOf(rdb)
	for range maxWrappers {
		if !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
			return userClient{}, errors.New("the Redis client is nil")
		}
		switch v.Type() {
		case reflect.TypeFor[*redis.Client]():
			return userClient{single: (*redis.Client)(v.UnsafePointer())}, nil
		case reflect.TypeFor[*redis.ClusterClient]():
			return userClient{cluster: (*redis.ClusterClient)(v.UnsafePointer())}, nil
		case reflect.TypeFor[*redis.Ring](), reflect.TypeFor[*redis.MultiDBClient]():
			return userClient{}, fmt.Errorf("a %s brings old values back when a server returns: "+
				"use a single, Sentinel or Cluster client", v.Type())
		}
		inner := clientFields(reflect.Indirect(v))
		if len(inner) != 1 {
			break
		}
		v = inner[0]
	}
	return userClient{}, fmt.Errorf("cannot tell which Redis a %T talks to: "+
		"pass its *redis.Client or *redis.ClusterClient", rdb)
}

func clientFields(wrapper reflect.Value) (clients []reflect.Value) {
	if wrapper.Kind() != reflect.Struct {
		return nil
	}
	for _, field := range wrapper.Fields() {
		if field.Kind() == reflect.Interface {
			field = field.Elem()
		}
		if field.IsValid() && field.Type().Implements(reflect.TypeFor[redis.UniversalClient]()) {
			clients = append(clients, field)
		}
	}
	return clients
}
