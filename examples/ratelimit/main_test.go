package main

func Example() {
	main()
	// Output:
	// 1: from load
	// user1@example.com: from load
	// 2: refused
	// 1: from redis
}
