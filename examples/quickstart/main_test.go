package main

func Example() {
	main()
	// Output:
	// query 42
	// Ada <nil>
	// Ada <nil>
	// <nil>
	// query 42
	// Grace <nil>
}
