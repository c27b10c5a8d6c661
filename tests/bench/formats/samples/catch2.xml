<?xml version="1.0" encoding="UTF-8"?>
<Catch name="c2">
  <Group name="c2">
    <TestCase name="small" filename="c2.cpp" line="6">
      <BenchmarkResults name="fib" samples="5" resamples="100" iterations="1350" clockResolution="58.0652" estimatedDuration="290250">
        <!--All values in nano seconds-->
        <mean value="42.3978" lowerBound="39.891" upperBound="49.865" ci="0.95"/>
        <standardDeviation value="4.9651" lowerBound="0.0181444" upperBound="6.10413" ci="0.95"/>
        <outliers variance="0.363541" lowMild="0" lowSevere="0" highMild="0" highSevere="1"/>
      </BenchmarkResults>
      <BenchmarkResults name="a name that is far too long for the first column of the table, so that it wraps over more lines than the three that hold figures 10 20" samples="5" resamples="100" iterations="445" clockResolution="58.0652" estimatedDuration="289250">
        <!--All values in nano seconds-->
        <mean value="132.023" lowerBound="127.796" upperBound="140.32" ci="0.95"/>
        <standardDeviation value="8.2409" lowerBound="0.127438" upperBound="10.1791" ci="0.95"/>
        <outliers variance="0.167918" lowMild="0" lowSevere="0" highMild="0" highSevere="1"/>
      </BenchmarkResults>
      <BenchmarkResults name="one_word_that_is_far_too_long_for_the_first_column" samples="5" resamples="100" iterations="444" clockResolution="58.0652" estimatedDuration="290820">
        <!--All values in nano seconds-->
        <mean value="127.621" lowerBound="127.44" upperBound="127.968" ci="0.95"/>
        <standardDeviation value="0.276535" lowerBound="0.150444" upperBound="0.354183" ci="0.95"/>
        <outliers variance="0.16" lowMild="0" lowSevere="0" highMild="0" highSevere="0"/>
      </BenchmarkResults>
      <BenchmarkResults name="parse/deeply.nested(input)/with-punctuation/size=1024" samples="5" resamples="100" iterations="461" clockResolution="58.0652" estimatedDuration="290430">
        <!--All values in nano seconds-->
        <mean value="123.224" lowerBound="123.146" upperBound="123.285" ci="0.95"/>
        <standardDeviation value="0.0883862" lowerBound="0.0548871" upperBound="0.104091" ci="0.95"/>
        <outliers variance="0.16" lowMild="0" lowSevere="0" highMild="0" highSevere="0"/>
      </BenchmarkResults>
      <Section name="inner" filename="c2.cpp" line="10">
        <BenchmarkResults name="fib" samples="5" resamples="100" iterations="294" clockResolution="58.0652" estimatedDuration="291060">
          <!--All values in nano seconds-->
          <mean value="195.816" lowerBound="195.597" upperBound="195.98" ci="0.95"/>
          <standardDeviation value="0.205915" lowerBound="0.121854" upperBound="0.27916" ci="0.95"/>
          <outliers variance="0.16" lowMild="0" lowSevere="0" highMild="0" highSevere="0"/>
        </BenchmarkResults>
        <OverallResults successes="0" failures="0" expectedFailures="0"/>
      </Section>
      <OverallResult success="true"/>
    </TestCase>
    <TestCase name="large" filename="c2.cpp" line="11">
      <BenchmarkResults name="fib" samples="5" resamples="100" iterations="17" clockResolution="58.0652" estimatedDuration="298945">
        <!--All values in nano seconds-->
        <mean value="3464.36" lowerBound="3462.35" upperBound="3468.99" ci="0.95"/>
        <standardDeviation value="3.14723" lowerBound="1.31006" upperBound="4.24258" ci="0.95"/>
        <outliers variance="0.16" lowMild="0" lowSevere="0" highMild="0" highSevere="1"/>
      </BenchmarkResults>
      <OverallResult success="true"/>
    </TestCase>
    <TestCase name="throws" filename="c2.cpp" line="12">
      <BenchmarkResults name="broken">
        <failed message="no input"/>
      </BenchmarkResults>
      <OverallResult success="true"/>
    </TestCase>
    <TestCase name="wrong" filename="c2.cpp" line="13">
      <BenchmarkResults name="checked" samples="5" resamples="100" iterations="3345" clockResolution="58.0652" estimatedDuration="284325">
        <!--All values in nano seconds-->
        <mean value="17.2778" lowerBound="17.2729" upperBound="17.2873" ci="0.95"/>
        <standardDeviation value="0.00698401" lowerBound="0" upperBound="0.00878741" ci="0.95"/>
        <outliers variance="0.16" lowMild="0" lowSevere="0" highMild="1" highSevere="0"/>
      </BenchmarkResults>
      <Expression success="false" type="CHECK" filename="c2.cpp" line="13">
        <Original>
          fib(3)==4
        </Original>
        <Expanded>
          3 == 4
        </Expanded>
      </Expression>
      <BenchmarkResults name="after" samples="5" resamples="100" iterations="3269" clockResolution="58.0652" estimatedDuration="277865">
        <!--All values in nano seconds-->
        <mean value="17.5864" lowerBound="17.5802" upperBound="17.595" ci="0.95"/>
        <standardDeviation value="0.00767179" lowerBound="0.00367085" upperBound="0.0106402" ci="0.95"/>
        <outliers variance="0.16" lowMild="0" lowSevere="0" highMild="0" highSevere="0"/>
      </BenchmarkResults>
      <OverallResult success="false"/>
    </TestCase>
    <OverallResults successes="0" failures="1" expectedFailures="0"/>
    <OverallResultsCases successes="3" failures="1" expectedFailures="0"/>
  </Group>
  <OverallResults successes="0" failures="1" expectedFailures="0"/>
  <OverallResultsCases successes="3" failures="1" expectedFailures="0"/>
</Catch>
