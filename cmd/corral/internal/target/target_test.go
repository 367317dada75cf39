package target

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestParseRedis(t *testing.T) {
	for address, want := range map[string]string{
		"":                               "localhost:6379/0 :env",
		"7000":                           "localhost:7000/0 :env",
		" :7000\n":                       "localhost:7000/0 :env",
		"::1":                            "[::1]:6379/0 :env",
		"cache.test":                     "cache.test:6379/0 :env",
		"cache.test:7000/2":              "cache.test:7000/2 :env",
		"/run/redis.sock":                "/run/redis.sock/0 :env",
		"unix:///run/redis.sock?db=4":    "/run/redis.sock/4 :env",
		"REDIS://app@cache.test":         "cache.test:6379/0 app:env",
		"app:a/b#c?d@e%@cache.test":      "cache.test:6379/0 app:a/b#c?d@e%",
		"app:a://b@cache.test":           "cache.test:6379/0 app:a://b",
		"rediss://:p%40ss@[::1]:7000/15": "[::1]:7000/15 :p@ss",
	} {
		to, err := ParseRedis(address, "env", time.Second)
		if err != nil {
			t.Errorf("%q: %v", address, err)
		} else if got := fmt.Sprintf("%s/%d %s:%s", to.Addr(), to.DB(), to.options.Username, to.options.Password); got != want {
			t.Errorf("%q is %s, want %s", address, got, want)
		}
	}
}

func TestParseMySQL(t *testing.T) {
	for address, want := range map[string]string{
		"db.test":                     "db.test:3306 root:env",
		"app@3307":                    "localhost:3307 app:env",
		" app:p@ss/(x)@db.test:3307 ": "db.test:3307 app:p@ss/(x)",
		"app:p%40@tcp(db.test)":       "db.test:3306 app:p%40",
		"app:pw@tcp(db.test:1)/shop?parseTime=true": "db.test:1 app:pw",
		"app:pw@unix(/run/mysql.sock)/":             "/run/mysql.sock app:pw",
		"app:pw@/shop":                              "localhost:3306 app:pw",
		"mysql://app:p%40@db.test/shop?tls=true":    "db.test:3306 app:p@",
	} {
		to, err := ParseMySQL(address, "env", time.Second)
		if err != nil {
			t.Errorf("%q: %v", address, err)
		} else if got := fmt.Sprintf("%s %s:%s", to.Addr(), to.config.User, to.config.Passwd); got != want {
			t.Errorf("%q is %s, want %s", address, got, want)
		}
	}
}

func TestErrorsHoldNoPassword(t *testing.T) {
	for _, address := range []string{
		"app:hunter2", "redis://:hunter2", "http://app:hunter2@cache.test", "app:hunter2@cache.test:port",
		"app:hunter2@cache.test:99999", "redis://cache.test/hunter2", "redis://cache.test?password=hunter2",
	} {
		_, redisErr := ParseRedis(address, "", time.Second)
		_, mysqlErr := ParseMySQL(address, "", time.Second)
		for _, err := range []error{redisErr, mysqlErr} {
			if err == nil || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%q: %v", address, err)
			}
		}
	}
	to, _ := ParseRedis("", "hunter2", time.Second)
	if text, _ := to.Explain(errors.New("ERR unknown command 'auth', with args beginning with: 'hunter2'")); strings.Contains(text, "hunter2") {
		t.Error(text)
	}
}
